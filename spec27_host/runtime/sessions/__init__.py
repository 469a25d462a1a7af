"""One open conversation: its sandbox, its calls, and the diagnosis of what broke it."""
