"""The Python guest: it loads an agent and answers the frames of one conversation."""
