"""Load the certificate authorities that the gateway and the sandboxes trust."""

import os
import re
import ssl
from contextlib import suppress
from functools import lru_cache

import certifi

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")
_MAX_FILE_BYTES = 4 * 2**20


def certificates_in(paths: tuple[str, ...], but: bytes = b"") -> bytes:
    """Return the PEM certificates in these files and folders, apart from those that are in `but`.

    Any private key in the files is left out.
    """
    found: list[bytes] = []
    for path in paths:
        files = [entry.path for entry in os.scandir(path)] if os.path.isdir(path) else [path]
        for file in filter(os.path.isfile, files):
            with suppress(OSError), open(file, "rb") as opened:
                found += _CERTIFICATE.findall(opened.read(_MAX_FILE_BYTES))
    known = {b"".join(each.split()) for each in _CERTIFICATE.findall(but)}
    return b"".join(c + b"\n" for c in dict.fromkeys(found) if b"".join(c.split()) not in known)


def additions_in(paths: tuple[str, ...]) -> bytes:
    """Return the certificates that are not public ones. Each takes a client time to load."""
    return certificates_in(paths, but=certificates_in((certifi.where(),))) if paths else b""


def usual_files() -> tuple[str, ...]:
    """Return the paths of the system's authorities and of certifi's, which Python clients use."""
    return ssl.get_default_verify_paths().openssl_cafile, certifi.where()


@lru_cache(16)
def client_context(own_files: tuple[str, ...]) -> ssl.SSLContext:
    """Return a TLS context that trusts the usual authorities and those in `own_files`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for files in (own_files, usual_files()):
        # Unreadable files are skipped. A request that needed them fails with a certificate error.
        with suppress(ssl.SSLError, ValueError):
            context.load_verify_locations(cadata=certificates_in(files).decode())
    context.set_alpn_protocols(["http/1.1"])
    return context
