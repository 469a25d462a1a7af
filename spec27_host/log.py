"""The logger that the whole package uses."""

import logging
from functools import lru_cache

logger = logging.getLogger("spec27_host")


@lru_cache(maxsize=1000)
def warn_once(message: str) -> None:
    """Log a warning only once, although every conversation of a run may give it."""
    logger.warning("%s", message)
