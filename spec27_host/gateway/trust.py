"""Which authorities are trusted: by the gateway for real servers, and by a sandbox."""

import os
import re
import ssl
from contextlib import suppress
from functools import lru_cache

import certifi

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")
_MAX_FILE = 4 * 2**20


def certificates_in(paths: tuple[str, ...]) -> bytes:
    """Only the certificates, since a file of them may hold a private key too."""
    found: list[bytes] = []
    for path in paths:
        files = [entry.path for entry in os.scandir(path)] if os.path.isdir(path) else [path]
        for file in filter(os.path.isfile, files):
            with suppress(OSError), open(file, "rb") as opened:
                found += _CERTIFICATE.findall(opened.read(_MAX_FILE))
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(found))


def usual_files() -> tuple[str, ...]:
    """The system's authorities, and the ones that Python's clients bring."""
    return ssl.get_default_verify_paths().openssl_cafile, certifi.where()


@lru_cache(16)
def client_context(own_files: tuple[str, ...]) -> ssl.SSLContext:
    """Verifies servers by the usual authorities, and by those in the files that the agent names."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for files in (own_files, usual_files()):
        with suppress(ssl.SSLError, ValueError):  # It then trusts fewer, and a request says so.
            context.load_verify_locations(cadata=certificates_in(files).decode())
    context.set_alpn_protocols(["http/1.1"])
    return context
