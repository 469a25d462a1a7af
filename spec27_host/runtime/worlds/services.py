"""The `services` option: for each origin, an app's file with its options, or canned replies."""

import os
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from spec27_host.records.errors import ConfigError
from spec27_host.records.traffic import CannedReply, Origin
from spec27_host.runtime.options import Option, PathLike

MAX_SERVICES = 16
SERVICE_OPTIONS = (
    *("function", "root", "python", "env", "timeout", "load_timeout", "memory", "disk"),
    *("processes", "network", "allow_hosts", "allow_read", "hide", "no_preload", "trace_reads"),
)
"""The agent options that a service has too."""

Entries = dict[str, dict[str, Any]]


class Services(Option[Mapping[str, PathLike | Mapping[str, Any]], Entries]):
    """The kind of the `services` option.

    Its checked value maps each origin to an entry, which has `path` and options, or `replies`.
    """

    flag_type = list[str]

    def __init__(self, help: str, options: Callable[[], Mapping[str, Option[Any, Any]]]) -> None:
        """Declare the option. `options` returns Agent's options, once all have been declared."""
        super().__init__("ORIGIN=FILE", help, "its own", flag="--service")
        self._options = options

    def check(self, value: Any) -> Entries:
        entries: Entries = {}
        places: dict[tuple[str, int], Origin] = {}
        for name, given in _as_entries(value).items():
            origin = origin_of(name)
            if (other := places.setdefault((origin.host, origin.port), origin)) is not origin:
                raise ConfigError(f"The services {other} and {origin} share a port. Keep one.")
            entries[str(origin)] = self._checked(origin, _as_mapping(origin, given))
        if sum("path" in entry for entry in entries.values()) > MAX_SERVICES:
            raise ConfigError(f"An agent may have {MAX_SERVICES} services. Combine some of them.")
        return self.convert_paths(entries, lambda path: os.path.abspath(os.path.expanduser(path)))

    def _checked(self, origin: Origin, entry: dict[str, Any]) -> dict[str, Any]:
        if entry.keys() == {"replies"}:
            return {"replies": msgspec.to_builtins(replies_of(origin, entry["replies"]))}
        if "path" not in entry or "replies" in entry:
            raise ConfigError(f"The service {origin} needs a path, or else only replies.")
        if unknown := entry.keys() - {"path", *SERVICE_OPTIONS}:
            known = ", ".join(SERVICE_OPTIONS)
            raise ConfigError(f"The service {origin} has no option {min(unknown)}. It has {known}.")
        return entry

    def from_flag(self, typed: list[str]) -> dict[str, str]:
        for text in (text for text in typed if not text.partition("=")[2]):
            example = "https://orders.example.com=orders.py"
            raise ConfigError(f"--service {text}: expected ORIGIN=FILE, as in {example}.")
        return dict(text.split("=", 1) for text in typed)

    def merge(self, base: Any, override: Any) -> Entries:
        """Combine a spec's services with the caller's, whose entry for an origin wins."""
        by_origin = {str(origin_of(name)): entry for name, entry in override.items()}
        return {**(base or {}), **by_origin}

    def convert_paths(self, value: Any, convert: Callable[[str], str]) -> Entries:
        def converted(name: str, given: Any) -> Any:
            if name == "path":
                return convert(os.fspath(given))
            option = self._options().get(name)
            return option.convert_paths(given, convert) if option else given

        return {
            origin: {name: converted(name, v) for name, v in _as_mapping(origin, entry).items()}
            for origin, entry in _as_entries(value).items()
        }


def origin_of(text: object) -> Origin:
    """Parse a scheme, a host and an optional port. Raises ConfigError for anything else."""
    try:
        parts = urlsplit(str(text).strip())
        host = (parts.hostname or "").rstrip(".").encode("idna").decode()
        is_bare = parts.path in ("", "/") and not (parts.query or parts.fragment or parts.username)
        is_a_name = host and all(letter.isalnum() or letter in "._-:" for letter in host)
        is_http = parts.scheme in ("http", "https")
        if is_http and is_a_name and is_bare and parts.port not in (0, 53):
            default_port = 443 if parts.scheme == "https" else 80
            return Origin(parts.scheme, host, parts.port or default_port)
    except ValueError:
        pass
    raise ConfigError(
        f"{text} is not an origin. Name a service by its scheme and host, with no path or "
        "wildcard, as in https://orders.example.com or http://localhost:8000."
    )


def replies_of(origin: object, written: Any) -> list[CannedReply]:
    """Parse a service's canned replies. Raises ConfigError if they cannot be used."""
    try:
        replies = msgspec.json.decode(msgspec.json.encode(written), type=list[CannedReply])
    except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"The replies of {origin} cannot be used: {error}.") from None
    if not replies:
        raise ConfigError(f"The service {origin} has no replies. Add one.")
    return replies


def _as_entries(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        example = '{"https://orders.example.com": "orders.py"}'
        raise ConfigError(f"services must be a mapping, as in {example}.")
    return value or {}


def _as_mapping(origin: object, given: object) -> dict[str, Any]:
    if isinstance(given, str | os.PathLike):
        return {"path": given}
    if not isinstance(given, Mapping) or not isinstance(given.get("path", ""), str | os.PathLike):
        raise ConfigError(f"The service {origin} must be a file's path, or a mapping with one.")
    return {name: value for name, value in given.items() if value is not None}
