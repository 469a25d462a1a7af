"""The User protocol, and what can play the user: a script, a model, a person or Python."""
