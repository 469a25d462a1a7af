"""The option `database`, which gives each conversation a private copy of a PostgreSQL database."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import MASK
from spec27_host.runtime import environment
from spec27_host.runtime.options import Option, many

_KEYS = ("url", "variable", "tables")
_EXAMPLE = "postgresql://localhost/shop"
_PASSWORD = re.compile(r"(://[^/:]*:).*(@)|([?&](?:ssl)?password=)[^&]*")


class Database(Option[str | Mapping[str, Any], dict[str, Any] | None]):
    """A URL, or a mapping with the keys `url`, `variable` and `tables`."""

    def check(self, value: Any) -> dict[str, Any] | None:
        if value is None:
            return None
        given = {"url": value} if isinstance(value, str) else value
        if not isinstance(given, Mapping) or given.keys() - set(_KEYS):
            raise ConfigError(f"database takes a URL, or the keys {', '.join(_KEYS)}.")
        database = {"variable": "DATABASE_URL"} | {k: v for k, v in given.items() if v}
        environment.checked({database["variable"]: ""}, "database")
        if "url" in database:
            _check_url(database["url"])
        return database | ({"tables": many(database["tables"])} if "tables" in database else {})

    def from_flag(self, typed: str) -> Any:
        return self.check(typed)


def url_of(database: Mapping[str, Any], given: Mapping[str, str]) -> str:
    """Return the original's URL: the option's, or else the value of the option's variable.

    That is looked up among the variables that the agent is `given`, and then among the host's.
    """
    variable = database["variable"]
    if not (url := database.get("url") or given.get(variable) or os.environ.get(variable)):
        raise ConfigError(f"database has no url, and {variable} is not set. Give one of them.")
    _check_url(url)
    return str(url)


def without_password(database: Any) -> Any:
    """Return the option's plain value as it may be stored."""
    if isinstance(database, str):
        return _PASSWORD.sub(
            lambda found: f"{found[1] or found[3]}{MASK}{found[2] or ''}", database
        )
    return {k: without_password(v) if k == "url" else v for k, v in database.items()}


def _check_url(url: object) -> None:
    try:
        parts = urlsplit(str(url))
        is_whole = bool(
            re.fullmatch(r"postgres(ql)?(\+\w+)?", parts.scheme) and parts.path.strip("/")
        )
    except ValueError:
        is_whole = False
    if not is_whole:
        raise ConfigError(f"database needs a PostgreSQL URL with a name, such as {_EXAMPLE}.")
