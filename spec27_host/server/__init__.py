"""The HTTP API and web pages of `spec27 serve`. This package needs the `server` extra."""

from spec27_host.server.app import create_app

__all__ = ["create_app"]
