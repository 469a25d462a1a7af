"""Continue a conversation from an earlier turn, in a fresh sandbox."""
