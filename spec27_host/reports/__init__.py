"""A run for people and for other programs. In each, what an agent or user wrote stays text."""
