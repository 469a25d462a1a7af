"""The operator's API and pages. It needs the `server` extra."""

from spec27_host.server.app import create_app

__all__ = ["create_app"]
