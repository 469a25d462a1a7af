"""Give each conversation a private copy of the agent's folder, as its working directory."""
