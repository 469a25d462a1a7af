"""Have the agent's TLS clients trust the gateway, also those that bring their own authorities.

Most read SSL_CERT_FILE, but `certifi.where()` is often named in code.
"""

from __future__ import annotations

import os
import sys

from spec27 import _channel
from spec27._python import environ

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


READS_CERTIFICATES, SKIPS_CERTIFICATES = '["certificates"]', '["no certificates"]'
"""In a report of first-use work, these say which TLS contexts are worth building ahead."""
_usual = os.environ.get("SSL_CERT_FILE")
_skipped_or_read: list[bool] = []


def report() -> list[str]:
    has_skipped_all = _skipped_or_read and all(_skipped_or_read)
    return [SKIPS_CERTIFICATES if has_skipped_all else READS_CERTIFICATES] * ("ssl" in sys.modules)


def _is_of_public_authorities(file: object) -> bool:
    """Whether a file is the usual bundle, which takes some 25 ms to read."""
    name = os.fspath(file) if isinstance(file, (str, os.PathLike)) else ""
    return name == _usual or (name.endswith("/certifi/cacert.pem") and os.path.exists(name))


def install() -> None:
    authority = os.environ["SPEC27_GATEWAY_CA"]
    try:
        from ssl import SSLContext
    except ImportError:
        return
    from functools import wraps

    load = SSLContext.load_verify_locations

    load_defaults = SSLContext.set_default_verify_paths

    def is_needless(file: object) -> bool:
        # In a replay, the gateway is the only server that the agent can reach.
        is_skipped = bool(_channel.settings.get("is_offline")) and _is_of_public_authorities(file)
        if _channel.settings:
            _skipped_or_read.append(is_skipped)
        return is_skipped

    @wraps(load)
    def load_both(context: SSLContext, cafile: Any = None, *more: Any, **keywords: Any) -> None:
        if any((*more, *keywords.values())) or not is_needless(cafile):
            load(context, cafile, *more, **keywords)
        load(context, authority)

    @wraps(load_defaults)
    def load_defaults_too(context: SSLContext) -> None:
        if not is_needless(environ.stored.get(b"SSL_CERT_FILE", b"").decode(errors="replace")):
            load_defaults(context)
        load(context, authority)

    SSLContext.load_verify_locations = load_both  # type: ignore[method-assign,assignment]
    SSLContext.set_default_verify_paths = load_defaults_too  # type: ignore[method-assign,assignment]
