"""Have the agent's TLS clients trust the gateway, also those that bring their own authorities.

Most read SSL_CERT_FILE, but `certifi.where()` is often named in code.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def install() -> None:
    authority = os.environ["SPEC27_GATEWAY_CA"]
    try:
        from ssl import SSLContext
    except ImportError:
        return
    from functools import wraps

    load = SSLContext.load_verify_locations

    def also_trusting(method: Callable[..., None]) -> Callable[..., None]:
        @wraps(method)
        def wrapper(context: SSLContext, *arguments: Any, **keywords: Any) -> None:
            method(context, *arguments, **keywords)
            load(context, authority)

        return wrapper

    for name in ("load_verify_locations", "set_default_verify_paths"):
        setattr(SSLContext, name, also_trusting(getattr(SSLContext, name)))
