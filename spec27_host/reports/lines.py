"""Text for a terminal, as lines that each have a style."""

from collections.abc import Iterator

from spec27_host.reports.text import plain

Lines = Iterator[tuple[str, str | None]]
"""Each item is a text and its style, or None for the default style."""

STYLES = {"passed": "green", "failed": "red", "unscored": "yellow"}


def one_line(text: str, limit: int = 120) -> str:
    """Put text on one line, and cut it at `limit` characters.

    Unlike `short`, this does not give the full length, which a reader would mistake for the length
    of a reply that the text quotes.
    """
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[:limit]}…"


def as_text(lines: Lines) -> str:
    """Join lines into text that is safe to show, without their styles."""
    return plain("\n".join(text for text, _ in lines))


def labelled(label: str, text: str) -> str:
    """Put a label before text, and indent the text's later lines to match.

    The indent keeps a line of a reply from being mistaken for another speaker or for a verdict.
    """
    return label + text.replace("\n", "\n" + " " * len(label))
