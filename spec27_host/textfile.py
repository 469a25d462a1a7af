"""Read a text file in whatever encoding and with whatever line ends it was saved."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from spec27_host.log import logger, warn_once
from spec27_host.records.errors import ConfigError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_AS_WINDOWS_1252 = "spec27-windows-1252"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Zip, as in .xlsx; and .xls.
_GZIP_SIGNATURE = b"\x1f\x8b"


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
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise ConfigError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    try:
        text = _decode(data, path)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
    # Old Windows tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    # Text that was copied from a chat or a page may still have its Markdown fence.
    if text.startswith("```") and text.rstrip().endswith("\n```"):
        _, _, inside = text.rstrip().removesuffix("```").partition("\n")
        return "\n" + inside  # The blank first line keeps the line numbers as they are in the file.
    return text


@contextmanager
def open_text(path: Path, what: str) -> Iterator[TextIO]:
    """Open a text file that may be too large to read at once, and may be compressed with gzip."""
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(open(path, "rb"))
            if data.peek(2).startswith(_GZIP_SIGNATURE):
                data = stack.enter_context(gzip.GzipFile(fileobj=data))
            if (start := data.peek(4)[:4]).startswith(_WORKBOOK_SIGNATURES):
                raise ConfigError(f"{path} is a workbook or an archive, not text. Unpack it.")
            yield io.TextIOWrapper(data, _wide_encoding(start) or "utf-8-sig", _AS_WINDOWS_1252)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read the {what} {path}: {reason}. Check the file.") from None


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Handle a decoding error by reading the bytes that are not UTF-8 as Windows-1252."""
    assert isinstance(error, UnicodeDecodeError)
    warn_once("Some bytes are not UTF-8, so they were read as Windows-1252.")
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


def _wide_encoding(start: bytes) -> str | None:
    """Return the encoding if a file that starts with these bytes is in UTF-16 or UTF-32."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    if b"\0" in start[:2]:
        return "utf-16-le" if start[0] else "utf-16-be"
    return None


def _decode(data: bytes, path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, or else Windows-1252 with a warning."""
    if encoding := _wide_encoding(data[:4]):
        return data.decode(encoding)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        if not data.decode(errors="ignore").isascii():
            line = data.count(b"\n", 0, error.start) + 1
            raise ConfigError(
                f"{path}, line {line}: this is not UTF-8, although other parts are. "
                "Save the whole file as UTF-8."
            ) from None
    logger.warning(
        "%s is not UTF-8, so it was read as Windows-1252. If that is wrong, save it as UTF-8.", path
    )
    return data.decode("cp1252")
