"""Read a text file that is in UTF-8, or in UTF-16 or UTF-32, with whatever line ends it has."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from spec27_host.records.errors import ConfigError

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Zip, as in .xlsx; and .xls.
_GZIP_SIGNATURE = b"\x1f\x8b"


def as_text(data: Any, errors: str = "strict") -> TextIO:
    """Read a buffered stream of bytes as text, in the encoding that its first bytes show."""
    return io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), errors)


def read_text(path: Path, what: str, megabytes: int) -> str:
    """Return a file's text, with every line end as a newline. Raises ConfigError.

    `what` names the kind of file in errors. `megabytes` is the largest size allowed.
    """
    try:
        with open(path, "rb") as file:
            # A megabyte at a time, because one large read would reserve memory for the whole limit.
            data = b"".join(islice(iter(partial(file.read, 2**20), b""), megabytes + 1))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read the {what} {path}: {reason}. Check the path.") from None
    if len(data) > megabytes * 2**20:
        raise ConfigError(f"{path} is over {megabytes} MB, the limit for any {what}. Split it.")
    with _decoding(path, io.BufferedReader(io.BytesIO(data))) as text:
        return text.read().lstrip("\ufeff")  # Some tools add a second byte-order mark.


@contextmanager
def open_text(path: Path, what: str) -> Iterator[TextIO]:
    """Open a text file that may be too large to read at once, and may be compressed with gzip."""
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(open(path, "rb"))
            if data.peek(2).startswith(_GZIP_SIGNATURE):
                data = stack.enter_context(gzip.GzipFile(fileobj=data))
            yield stack.enter_context(_decoding(path, data))
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read the {what} {path}: {reason}. Check the file.") from None


@contextmanager
def _decoding(path: Path, data: Any) -> Iterator[TextIO]:
    """Yield the text of a stream. Bytes that are not text raise ConfigError, with their line."""
    if data.peek(4).startswith(_WORKBOOK_SIGNATURES):
        raise ConfigError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
    with as_text(data) as text:
        try:
            yield text
        except UnicodeDecodeError:
            # A guess at the encoding could change what a check looks for, and so a verdict.
            place = str(path)
            if data.seekable():
                data.seek(0)
                lines = enumerate(as_text(data, "replace"), 1)
                place += next((f", line {n}" for n, line in lines if "\ufffd" in line), "")
            advice = "Save the file as UTF-8."
            if path.suffix.lower() in (".csv", ".tsv"):
                advice += ' In Excel, choose Save As, and then "CSV UTF-8".'
            raise ConfigError(f"{place}: this is not UTF-8. {advice}") from None
