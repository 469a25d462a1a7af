"""Find the values that are masked for an agent."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.runtime import environment
from spec27_host.runtime.bound_secrets import name_in
from spec27_host.runtime.entry_point import locate


class Secrets:
    """The secrets of an agent with these plain options, and of its services.

    They are the variables that it names, and the keys in its `env` and in the dotenv files that it
    can read. None has to exist, since a stored run may be scored long after its agent has gone.
    """

    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        env, env_file = options.get("env", {}), options.get("env_file")
        from_file = environment.salvage_env_file(Path(env_file)) if env_file else {}
        self._names = list(map(name_in, options.get("secrets", [])))
        self._given = from_file | env
        self._keys = environment.keys_among(from_file)
        self._keys += environment.keys_among(environment.without_placeholders(env))
        places = [options.get("root"), os.path.dirname(path), *options.get("allow_read", [])]
        self.env_files = environment.env_files([*places, env_file])
        apps = [entry for entry in options.get("services", {}).values() if "path" in entry]
        located = [(locate(app["path"], root=app.get("root")), app) for app in apps]
        self._of_services = [Secrets(found.path, found.options | app) for found, app in located]

    def named(self) -> dict[str, str]:
        """Return the value of each variable that is named as a secret, or "" if it is not set."""
        return {name: self._given.get(name) or os.environ.get(name, "") for name in self._names}

    def required(self, without: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return the named secrets that `without` lacks. Raises ConfigError if one is not set."""
        values = {name: v for name, v in self.named().items() if name not in (without or {})}
        if missing := [name for name, value in values.items() if not value]:
            raise ConfigError(
                f"The secret {', '.join(missing)} is not set in this environment, or is empty. "
                f"Set it first: export {missing[0]}=..."
            )
        return environment.checked(values, "--secret")

    def __iter__(self) -> Iterator[str]:
        """Yield each value to mask, as it is now."""
        yield from (*self.named().values(), *self._keys)
        yield from (key for file in self.env_files for key in file.secrets())
        yield from (key for service in self._of_services for key in service)
