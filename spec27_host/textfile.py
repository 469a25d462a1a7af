"""Read a text file as people really save it."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from spec27_host.log import logger, warn_once
from spec27_host.records.errors import ConfigError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_AS_WINDOWS_1252 = "spec27-windows-1252"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: Path, what: str, megabytes: int) -> str:
    """Lines end in a newline alone. `what` is the kind of file, for errors."""
    try:
        with open(path, "rb") as file:
            data = file.read(megabytes * 2**20 + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read the {what} {path}: {why}. Check the path.") from None
    if len(data) > megabytes * 2**20:
        raise ConfigError(f"{path} is over {megabytes} MB, the limit for any {what}. Split it.")
    if data.startswith(_WORKBOOKS):
        raise ConfigError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    try:
        text = _decode(data, path)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
    # Old Windows tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    # Text that was copied from a chat or a page may still have its Markdown fence.
    if text.startswith("```") and text.rstrip().endswith("\n```"):
        return "\n" + text.rstrip()[:-3].partition("\n")[2]
    return text


@contextmanager
def open_text(path: Path, what: str) -> Iterator[TextIO]:
    """For a file that may be too large to read at once, and may be compressed with gzip."""
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(open(path, "rb"))
            if data.peek(2).startswith(b"\x1f\x8b"):
                data = stack.enter_context(gzip.GzipFile(fileobj=data))
            if (start := data.peek(4)[:4]).startswith(_WORKBOOKS):
                raise ConfigError(f"{path} is a workbook or an archive, not text. Unpack it.")
            yield io.TextIOWrapper(data, _wide_encoding(start) or "utf-8-sig", _AS_WINDOWS_1252)
    except (OSError, EOFError, zlib.error) as error:
        why = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read the {what} {path}: {why}. Check the file.") from None


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    warn_once("Some bytes are not UTF-8, so they were read as Windows-1252.")
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


def _wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file that starts with these bytes is in one."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if b"\0" in start[:2]:
        return "utf-16-le" if start[0] else "utf-16-be"
    return None


def _decode(data: bytes, path: Path) -> str:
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
