"""The supervisor: the part of the warden that decides single system calls.

A seccomp filter sees only a call's numbers, so it cannot decide a call that names a path, an
address or another process. It stops the calling thread and asks the supervisor, which lets the call
go ahead, fails it, or makes it on the caller's behalf. Begin with `listener.py`.
"""
