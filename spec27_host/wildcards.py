"""Patterns in which `*` matches anything."""


def matches(pattern: str, text: str) -> bool:
    """Whether the whole text matches. Only `*` is special, since URLs contain `?` and `[`."""
    first, *rest = pattern.split("*")
    if not rest:
        return text == pattern
    position = len(first)
    for part in rest[:-1]:
        if (position := text.find(part, position)) < 0:
            return False
        position += len(part)
    return text.startswith(first) and text[position:].endswith(rest[-1])
