"""Read a text file as people really save it."""

import codecs
from pathlib import Path

from spec27_host.log import logger
from spec27_host.records.errors import ConfigError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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


def _decode(data: bytes, path: Path) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if b"\0" in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be")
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
