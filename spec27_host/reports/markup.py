"""Escape text for Markdown, so that it cannot become markup, a link, an image or a mention."""

import re

from spec27_host.reports.text import plain, short


def code(text: str, max_length: int = 120) -> str:
    """Return text as inline code, on one line and safe in a table cell."""
    text = plain(short(" ".join(text.split()), max_length))
    if not re.search(r"[`|\\]", text):
        return f"`{text}`" if text else ""
    # GitHub finds email addresses even in escaped text, unless a word joiner follows the @.
    text = text.replace("@", "@\u2060")
    return "<code>" + re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", text) + "</code>"


def code_block(text: str, language: str = "text") -> str:
    """Return text as a code block, with a fence too long for any backticks in the text to close."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{plain(text)}\n{fence}"


def table(rows: list[list[str]]) -> str:
    """Return a table whose header is the first row. The cells must be Markdown already."""
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])
