"""The files that an interpreter needs, found without running it.

The agent's author may have made its virtual environment, whose links and .pth files may point
anywhere. So of a place that the environment names, only what looks like Python is made readable.
"""

from __future__ import annotations

import os
import stat

from spec27_host.warden.processes import listing

_USR = "bin sbin lib lib32 lib64 libexec share include"
_ETC = (
    "alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-x86_64.path ld-musl-aarch64.path "
    "host.conf hostname nsswitch.conf gai.conf services protocols passwd group localtime timezone "
    "os-release lsb-release debian_version locale.alias terminfo fonts magic mime.types "
    "apache2/mime.types httpd/mime.types httpd/conf/mime.types ssl/certs ssl/cert.pem "
    "ssl/openssl.cnf pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf "
    "ca-certificates crypto-policies gitconfig"
)
_ELSEWHERE = (
    "/bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /home/linuxbrew/.linuxbrew/Cellar "
    "/var/lib/ca-certificates /var/cache/fontconfig /sys/devices/system/cpu "
    "/sys/devices/system/node /sys/fs/cgroup /sys/kernel/mm/transparent_hugepage"
)
# These are rewritten when the machine changes network, which makes them new files to Landlock.
RESOLVER = ("/etc/resolv.conf", "/etc/hosts")
_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem", "/etc/ssl/cert.pem")
PUBLIC_PROC = "cpuinfo meminfo stat loadavg uptime version filesystems sys/vm sys/kernel/osrelease"
_MAX_TEXT_BYTES = 2**20
_MAX_MODULES = 2000


def system() -> list[str]:
    """Return the system's paths that every agent may read.

    They are not all of /etc, where root owns private keys, or of /usr, where Docker images put
    applications.
    """
    return [
        *(f"{prefix}/{name}" for prefix in ("/usr", "/usr/local") for name in _USR.split()),
        *(f"/etc/{name}" for name in _ETC.split()),
        *(f"/etc/{name}" for name in listing("/etc") if name.startswith("python")),
        *_ELSEWHERE.split(),
    ]


def in_place_of_the_systems(bundle: str, resolver: str) -> list[tuple[str, str]]:
    """Pair the gateway's certificates and resolv.conf with each system file that they replace.

    In a namespace, a program then uses the gateway even if it was started with no variables.
    """
    pairs = [(resolver, "/etc/resolv.conf"), *((bundle, path) for path in _BUNDLES)]
    return sorted({(ours, os.path.realpath(path)) for ours, path in pairs if os.path.isfile(path)})


def interpreter(python: str) -> list[str]:
    """Return the real paths of a Python program, its installation and its virtual environment."""
    real = os.path.realpath(python)
    environment = os.path.realpath(os.path.dirname(os.path.dirname(python)))
    prefixes = {os.path.dirname(os.path.dirname(real))}
    for line in _text(f"{environment}/pyvenv.cfg").splitlines():
        key, _, value = line.partition("=")
        if key.strip() == "home":
            prefixes.add(os.path.realpath(os.path.dirname(value.strip())))
    prefixes = {p for p in prefixes if any(os.path.isfile(f"{lib}/os.py") for lib in _libraries(p))}
    if os.path.isfile(f"{environment}/pyvenv.cfg"):
        prefixes.add(environment)
    paths = [real] if os.path.isfile(real) else []
    for prefix in sorted(prefixes):
        parts = ["bin", "lib", "lib64", "ssl", "pyvenv.cfg", "share/zoneinfo", "share/terminfo"]
        # Only for an environment: in a prefix such as ~/.local, these hold more than Python.
        if prefix == environment and prefix != "/usr" and _is_environment(prefix):
            parts += ["share", "etc", "include", "libexec"]
        paths += [os.path.join(prefix, part) for part in parts]
    return paths


def node(program: str, folder: str, follows_links: bool) -> list[str]:
    """Return the paths of Node, its installation, and the packages outside the agent's folder."""
    real = os.path.realpath(program)
    prefix = os.path.dirname(os.path.dirname(real))
    paths = [real] if os.path.isfile(real) else []
    if any(os.path.isdir(f"{prefix}/{mark}") for mark in ("include/node", "lib/node_modules")):
        paths += [os.path.join(prefix, part) for part in ("bin", "lib", "ssl", "share/icu")]
    if follows_links:  # `npm link` and workspaces link to packages elsewhere.
        modules = f"{folder}/node_modules"
        linked = [os.path.realpath(f"{modules}/{name}") for name in ("", *listing(modules))]
        outside = [path for path in linked if not path.startswith(folder + "/")]
        paths += [
            p for p in outside if p.endswith("/node_modules") or os.path.isfile(f"{p}/package.json")
        ]
    while (folder := os.path.dirname(folder)) != "/":
        paths += [f"{folder}/node_modules", f"{folder}/package.json"]
    return paths


def _is_environment(prefix: str) -> bool:
    return any(os.path.exists(f"{prefix}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))


def _libraries(prefix: str) -> list[str]:
    """Return the folders such as lib/python3.12 under an installation's prefix."""
    return [
        os.path.join(prefix, lib, name)
        for lib in ("lib", "lib64")
        for name in listing(os.path.join(prefix, lib))
        if name.startswith(("python", "pypy"))
    ]


def site_folders(prefixes: set[str]) -> list[str]:
    folders = [
        os.path.realpath(f"{library}/{name}")
        for prefix in prefixes
        for library in _libraries(prefix)
        for name in ("site-packages", "dist-packages")
    ]
    return sorted({folder for folder in folders if os.path.isdir(folder)})


def linked_from(site: str) -> list[str]:
    """Return the places that a site-packages folder's .pth files and editable installs name."""
    places = []
    for name in listing(site):
        if name.endswith(".pth") or ("editable" in name and name.endswith(".py")):
            for line in _text(f"{site}/{name}").splitlines():
                if name.endswith(".pth") and not line.startswith(("#", "import")):
                    places.append(os.path.join(site, line.rstrip()))
                else:
                    quoted = line.replace('"', "'").split("'")[1::2]
                    places += [text for text in quoted if text.startswith("/")]
    return [os.path.realpath(place) for place in places if "\0" not in place]


def importable(place: str) -> list[str]:
    """Return the modules and packages at a place on the import path.

    If the place is itself a module or a package, return only the place.
    """
    if os.path.basename(place) == "__init__.py":
        place = os.path.dirname(place)
    if place.endswith(("/site-packages", "/dist-packages", ".egg")) or _is_code(place):
        return [place]
    if os.path.isfile(place + ".py"):
        return [place + ".py"]
    in_project = any(
        os.path.isfile(f"{folder}/{mark}")
        for folder in (place, os.path.dirname(place))
        for mark in ("pyproject.toml", "setup.py")
    )
    return _code_in(place, depth=3 if in_project else 1)


def _code_in(folder: str, depth: int) -> list[str]:
    """Return the modules, packages and package metadata up to `depth` levels beneath a folder."""
    found = []
    for entry in [f"{folder}/{name}" for name in listing(folder) if not name.startswith(".")]:
        if _is_code(entry) or entry.endswith((".egg-info", ".dist-info", "/__pycache__")):
            found.append(entry)
        elif depth > 1 and os.path.basename(entry).isidentifier() and "node_modules" not in entry:
            found += _code_in(entry, depth - 1)  # A namespace package has no __init__.py.
    return found[:_MAX_MODULES]


def _is_code(path: str) -> bool:
    return os.path.isfile(path if path.endswith((".py", ".so")) else f"{path}/__init__.py")


def _text(path: str) -> str:
    """Return the start of a regular file's text, or "" for anything else, without blocking."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            return os.fsdecode(file.read(_MAX_TEXT_BYTES)).lstrip("\ufeff") if regular else ""
    except OSError:
        return ""
