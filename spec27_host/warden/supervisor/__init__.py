"""Decide the system calls that a filter cannot, because they name a path, address or process."""
