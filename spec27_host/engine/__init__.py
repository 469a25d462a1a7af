"""Plays one case: a user talks to a session, and checks give the result."""
