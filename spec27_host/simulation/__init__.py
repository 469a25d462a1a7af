"""The user's side of a conversation."""
