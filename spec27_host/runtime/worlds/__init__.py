"""A conversation's private backend: its services, its fixture and their state."""
