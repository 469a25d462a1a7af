"""The User protocol, and those who can play the user: a script, a model, a person or Python."""
