"""The one logger."""

import logging

logger = logging.getLogger("spec27_host")
