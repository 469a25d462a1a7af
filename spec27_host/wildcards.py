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


def matches_a_url(pattern: str, url: str) -> bool:
    """Whether a URL matches, with or without its query."""
    return matches(pattern, url) or matches(pattern, url.partition("?")[0])
