"""TLS contexts that a template builds ahead, since reading the certificates takes some 25 ms.

A fork uses each context once, for a call that would have built an identical context.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from spec27 import _channel
from spec27._python import environ

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CONTEXTS_PER_FUNCTION = 2  # A library may build both a blocking and an async client.
_LOCATION_KEYWORDS = ("cafile", "capath", "cadata")  # Each is None unless it is given.
_VARIABLES = (b"SSL_CERT_FILE", b"SSL_CERT_DIR", b"SSLKEYLOGFILE")


def prebuild_contexts(*, are_for_replays: bool) -> None:
    """Build the contexts that HTTP clients usually ask for, if `ssl` has been imported.

    Those that `are_for_replays` trust only the gateway. See `gateway_trust.py`.
    """
    ssl: Any = sys.modules.get("ssl")
    named, folder, key_log = (os.fsdecode(environ.stored.get(name, b"")) for name in _VARIABLES)
    if ssl is None or key_log or not all(map(os.path.isabs, filter(None, (named, folder)))):
        return
    certifi = getattr(sys.modules.get("certifi"), "__file__", None)
    bundle = named or (certifi and os.path.join(os.path.dirname(certifi), "cacert.pem"))
    files = [bundle, ssl.get_default_verify_paths().openssl_cafile]

    def conditions() -> object:
        """Return what a context depends on. A prebuilt one is used only if this is unchanged."""
        found = [os.stat(path) for path in files if path and os.path.exists(path)]
        stamps = [(status.st_ino, status.st_ctime_ns) for status in found]
        variables = [environ.stored.get(name) for name in _VARIABLES]
        is_a_replay = are_for_replays and _channel.settings.get("is_offline")
        return stamps, variables, is_a_replay, ssl.SSLContext, dict(vars(ssl.SSLContext))

    settings, _channel.settings = _channel.settings, {"is_offline": are_for_replays}
    if bundle:
        _prebuild(ssl, "create_default_context", {"cafile": bundle}, conditions)
    if not named and (httpcore2 := sys.modules.get("httpcore2")):  # It then builds its own.
        _prebuild(httpcore2, "default_ssl_context", {"_trust_env": True}, conditions)
    _channel.settings = settings


def _prebuild(
    module: object, name: str, usual: dict[str, object], conditions: Callable[[], object]
) -> None:
    """Build contexts with `module.name(**usual)`, and patch that function to return them."""
    from functools import wraps

    try:
        build, built_under = getattr(module, name), conditions()
        prebuilt = [build(**usual) for _ in range(_CONTEXTS_PER_FUNCTION)]
    except (AttributeError, TypeError, OSError):
        return  # Another version, or a file that a conversation should fail on for itself.

    @wraps(build)
    def use_prebuilt(*arguments: object, **keywords: object) -> object:
        given = {
            key: value for key, value in keywords.items() if value or key not in _LOCATION_KEYWORDS
        }
        if not arguments and given == usual and conditions() == built_under:
            with suppress(IndexError):
                return prebuilt.pop()
        return build(*arguments, **keywords)

    setattr(module, name, use_prebuilt)
