"""The one logger."""

import logging
from functools import lru_cache

logger = logging.getLogger("spec27_host")


@lru_cache(maxsize=1000)
def warn_once(message: str) -> None:
    """For what every conversation of a run would otherwise repeat."""
    logger.warning("%s", message)
