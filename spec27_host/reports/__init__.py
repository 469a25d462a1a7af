"""Reports of a run, for people and for other programs.

Every format escapes what an agent or a user wrote, so that it is only ever shown as text.
"""
