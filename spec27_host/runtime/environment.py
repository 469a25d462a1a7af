"""The variables that an agent gets, and which of their values are secret."""

import io
import os
import re
import site
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from spec27_host.records.errors import ConfigError
from spec27_host.textfile import read_text
from spec27_host.warden.policy.paths import stamp

CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
# These describe the machine and hold no credentials. Proxy variables can, so they are not here.
INHERITED = ("TZ", "LD_LIBRARY_PATH", *CERTIFICATE_VARIABLES)
_FIXED = {
    "LANG": "C.UTF-8",
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    # A thread pool for every core in every conversation helps nobody, and forbids forking.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "npm_config_update_notifier": "false",  # Or npm and npx would ask their registry.
}
_MAX_VALUE_BYTES = 120_000  # Linux refuses to start a program with a variable of 128 KiB.

_SECRET_WORD = re.compile(r"KEY|TOKEN|SECRET|PASS|PWD|CREDENTIAL|AUTH|COOKIE|PRIVATE")
# These only happen to contain a secret word. Any other match is masked, the safer mistake.
_ORDINARY_WORD = re.compile(
    r"((CO)?AUTHOR(ED|ING|SHIP|ITY|ITIES)?|KEY(BOARD|WORD|NOTE|SPACE|MAP|FRAME|STROKE)"
    r"|(MON|DON|TUR|HOC|JOC|WHIS|HOT)KEY|(COM|BY|SUR|OVER)PASS|PASS(ENGER|AGE|IVE|THROUGH)"
    r"|TOKENI[SZ](ER|ATION)|SECRETAR(Y|IES|IAT))S?"
)
# As the last word, these make a name describe a secret rather than hold one: AUTH_MODE.
_DESCRIPTIONS = {"MODE", "TYPE", "METHOD", "SCHEME", "PROVIDER", "ENABLED", "ALGORITHM", "FORMAT"}
_PLACEHOLDER = re.compile(r"(?i)ollama|lm-?studio|not[-_ ]?(needed|required)|unused|placeholder")
_SECRET_PREFIX = re.compile(r"(sk|pk|rk)[-_]|gh[pousr]_|github_pat_|xox.-|AKIA|AIza|hf_|eyJ")
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20,}")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")


def base_environment(interpreter: Path) -> dict[str, str]:
    """Return the variables that every agent gets, before its own options add to them."""
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    env["PATH"] = f"{interpreter.parent}:/usr/local/bin:/usr/bin:/bin"
    if site.ENABLE_USER_SITE and site.USER_BASE and os.path.isdir(site.USER_SITE or ""):
        env["PYTHONUSERBASE"] = site.USER_BASE  # The agent's HOME is not the user's.
    return env | _FIXED


def time_zone() -> str:
    """Return this machine's time zone, as a value for TZ that means the same on another."""
    name = os.environ.get("TZ") or os.path.realpath("/etc/localtime")
    if "/zoneinfo" in name or not name.lstrip(":").startswith("/"):
        return re.sub(r".*/zoneinfo[^/]*/(posix/)?", "", name)
    hours, seconds = divmod(abs(offset := time.localtime().tm_gmtoff), 3600)
    return f"UTC{'-' if offset > 0 else '+'}{hours}:{seconds // 60:02}" if offset else "UTC"


def checked(variables: Mapping[str, object], source: str) -> dict[str, str]:
    """Return variables with their values as strings. Raises ConfigError if one cannot be set.

    The error starts with `source`, names the variable, and never shows its value.
    """
    if not isinstance(variables, Mapping):
        raise ConfigError(f"{source} must be a mapping of names to values.")
    for name, value in variables.items():
        if not isinstance(name, str) or not re.fullmatch(r"[^=\s\0\ud800-\udfff]+", name):
            shown = str(name).partition("=")[0]
            raise ConfigError(f"{source}: {shown!r} must be only the name of a variable.")
        if not isinstance(value, (str, int, float, os.PathLike)):
            raise ConfigError(f"{source}: the value of {name} must be a string.")
        if "\0" in str(value) or len(str(value).encode(errors="replace")) > _MAX_VALUE_BYTES:
            raise ConfigError(
                f"{source}: a variable cannot hold the value of {name}, which has a NUL or is "
                f"over {_MAX_VALUE_BYTES:,} bytes. Put it in a file beside the agent."
            )
    return {name: str(value) for name, value in variables.items()}


def read_env_file(path: Path) -> dict[str, str]:
    return _parse_env(read_text(path, "--env-file", 1), path, lenient=False)


def salvage_env_file(path: Path) -> dict[str, str]:
    """Return whatever can be read of a dotenv file, and skip its errors.

    An error in the file must not leave the file's keys unmasked.
    """
    if not os.path.isfile(path):
        return {}
    try:
        text = read_text(path, "--env-file", 1)
    except ConfigError:
        try:
            with open(path, encoding="utf-8", errors="replace") as file:
                text = file.read(2**20)
        except OSError:
            return {}
    return _parse_env(text, path, lenient=True)


def _parse_env(text: str, path: Path, *, lenient: bool) -> dict[str, str]:
    # `dotenv_values` would skip a bad line with only a warning.
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(text)):
        if not lenient and (binding.error or (binding.key and binding.value is None)):
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise ConfigError(f"{path}, line {line}: expected NAME=value, with any quote closed.")
        if binding.key and binding.value is not None:
            literal = re.search(r"^[^=]*=\s*'", binding.original.string)
            # ${NAME} is filled from the file alone, so that it cannot pull in the shell's secrets.
            atoms = parse_variables(binding.value)
            filled = binding.value if literal else "".join(atom.resolve(values) for atom in atoms)
            values |= (
                {binding.key: filled} if lenient else checked({binding.key: filled}, str(path))
            )
    return values


class EnvFile:
    """A dotenv file that an agent may read at any time, and that may appear, change or vanish."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: object = None
        self._secrets: list[str] = []

    def secrets(self) -> list[str]:
        """Return the keys of every version of the file that has been seen."""
        if (now := stamp(str(self.path))) != self._stamp:
            self._stamp = now
            self._secrets += keys_among(salvage_env_file(self.path))
        return self._secrets


def env_files(readable: Iterable[str | Path | None]) -> list[EnvFile]:
    """Return the dotenv files among these files, and the `.env` of each of these folders."""
    files = [
        place / ".env" if place.is_dir() else place for place in map(Path, filter(None, readable))
    ]
    return [EnvFile(file) for file in files if ".env" in file.name]


def keys_among(variables: Mapping[str, str]) -> list[str]:
    """Return the values that look like keys, by their variable's name or by their shape."""
    keys = []
    for name, value in variables.items():
        is_harmless = len(value) < 6 or (value.isdigit() and "TOKENS" in name.upper())
        if passwords := _URL_PASSWORD.findall(value):
            keys += passwords
        elif value.startswith(("http://", "https://", "/")):
            keys += _RANDOM_RUN.findall(value)
        elif not is_harmless and (
            names_a_secret(name) or _SECRET_PREFIX.match(value) or _RANDOM_RUN.search(value)
        ):
            keys.append(value)
    return keys


def without_placeholders(variables: Mapping[str, str]) -> dict[str, str]:
    """Leave out the words, such as `ollama`, that stand in for a key which no server checks.

    Masking would strike such a word from every reply and URL.
    """
    return {name: value for name, value in variables.items() if not _PLACEHOLDER.fullmatch(value)}


def starts_like_a_key(value: str) -> bool:
    return len(value) >= 16 and " " not in value and bool(_SECRET_PREFIX.match(value))


def names_a_secret(name: str) -> bool:
    """Whether the name of a variable or a header suggests that its value is a secret."""
    words = re.findall(r"[A-Z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())
    if words and words[-1] in _DESCRIPTIONS:
        return False
    return any(_SECRET_WORD.search(word) and not _ORDINARY_WORD.fullmatch(word) for word in words)
