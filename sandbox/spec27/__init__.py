"""The kit that an agent may import. It is present in every sandbox, with nothing to install."""

from spec27._context import context

__all__ = ["context"]
