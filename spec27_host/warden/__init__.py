"""The warden: a small trusted process, one per Host, that is the ancestor of every sandbox.

It is a process of its own for three reasons. It outlives a host that is killed, and cleans up.
It may fork and handle signals, which a library must not do in its user's process. And its
blocking work stays off the host's event loop. It starts without site-packages, to start fast.
"""
