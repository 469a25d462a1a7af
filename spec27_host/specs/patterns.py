"""Check a regular expression before it is used."""

import re


def pattern_fault(pattern: str) -> str | None:
    import regex

    # The engine writes out each counted repeat, so nested ones can take all memory to compile.
    copies, depth = [1], 0
    for token in re.findall(r"\\.|\)\{\d{1,12}|\{\d{1,12}|[()]", pattern, re.S):
        if token == "(":
            copies, depth = [*copies, 1], depth + 1
        elif token[0] == ")" and depth:
            depth -= 1
            inner = copies.pop() * max(1, int(token[2:] or 1))
            copies[-1] += inner
        elif token[0] == "{":
            copies[-1] += int(token[1:])
    if sum(copies) > 100_000:
        return "This regular expression repeats over 100,000 times, the limit. Use + or *."
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        return f"This is not a regular expression: {error}."
    return None
