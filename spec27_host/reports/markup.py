"""Put any text into Markdown as text: it can be no markup, link, image or mention."""

import re

from spec27_host.reports.text import plain, short


def code(text: str, most: int = 120) -> str:
    """On one line, and safe in a table's cell."""
    text = plain(short(" ".join(text.split()), most))
    if not re.search(r"[`|\\]", text):
        return f"`{text}`" if text else ""
    # GitHub finds email addresses even in escaped text, unless a word joiner follows the @.
    text = text.replace("@", "@\u2060")
    return "<code>" + re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", text) + "</code>"


def code_block(text: str) -> str:
    """Its fence is longer than any run of backticks in the text, so the text cannot close it."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}text\n{plain(text)}\n{fence}"


def table(rows: list[list[str]]) -> str:
    """The first row is the header. The cells must be Markdown already."""
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])
