"""Load and call the Python that a spec names: its checks and its users. It runs in the host."""
