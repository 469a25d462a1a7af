"""Secrets given as NAME@HOST, which the agent holds only as placeholders."""

import re

from spec27_host.gateway.keys import Key, placeholder_for
from spec27_host.records.errors import ConfigError

_HOST = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>\w[\w.-]*))(?::(?P<port>\d{1,5}))?", re.I | re.A
)


def name_in(entry: str) -> str:
    """The variable that an entry of `secrets` names."""
    return entry.partition("@")[0]


def host_in(entry: str) -> tuple[str, int | None] | None:
    """None for a secret that the agent holds itself. Raises ConfigError if the host is not one."""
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
    """`values` has each variable's real value."""
    keys = []
    for entry in entries:
        if (host := host_in(entry)) is not None:
            name = name_in(entry)
            if not (values[name].isascii() and values[name].strip().isprintable()):
                raise ConfigError(f"{name} holds a character that no header can. Copy it again.")
            keys.append(Key(placeholder_for(name), values[name].strip(), *host))
    return keys
