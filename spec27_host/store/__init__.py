"""Runs and their conversations, in SQLite or another database that SQLAlchemy knows."""
