"""Secrets given as NAME@HOST, which the agent holds only as placeholders."""

import re

from spec27_host.gateway.keys import Key, placeholder_for
from spec27_host.records.errors import ConfigError

_HOST = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>\w[\w.-]*))(?::(?P<port>\d{1,5}))?", re.I | re.A
)


def name_in(entry: str) -> str:
    """Return the name of the variable in an entry of `secrets`, which is NAME or NAME@HOST."""
    return entry.partition("@")[0]


def host_in(entry: str) -> tuple[str, int | None] | None:
    """Return the host and port that a secret is bound to, or None if the entry has no @HOST.

    Raises ConfigError if the text after the @ is not a host.
    """
    name, is_bound, host = entry.partition("@")
    if not is_bound:
        return None
    match = _HOST.fullmatch(host)
    if match is None or not 0 < int(match["port"] or 1) < 65536:
        raise ConfigError(
            f"--secret {name}@…: expected NAME@HOST or NAME@HOST:PORT, with no scheme, path or "
            "wildcard, such as OPENAI_API_KEY@api.openai.com."
        )
    port = int(match["port"]) if match["port"] else None
    return (match["v6"] or match["name"]).lower().rstrip("."), port


def keys_in(entries: list[str], values: dict[str, str]) -> list[Key]:
    """Return the gateway's keys for the bound secrets. `values` has each variable's real value."""
    keys = []
    for entry in entries:
        if (host := host_in(entry)) is not None:
            name = name_in(entry)
            if not (values[name].isascii() and values[name].strip().isprintable()):
                raise ConfigError(
                    f"The secret {name} has a character that an HTTP header cannot carry. "
                    "Check that its value was copied correctly."
                )
            keys.append(Key(placeholder_for(name), values[name].strip(), *host))
    return keys
