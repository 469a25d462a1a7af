"""The warden: a small trusted process that starts, confines, measures and kills every sandbox.

Each `Host` starts one warden, and talks to it over a socket. The host sends a *recipe*, which says
how to start one agent. The warden answers with the pipes of a new *sandbox*, in which the agent
holds one conversation. Where it can, the warden has the sandbox forked from a *template*: an
interpreter that has already imported the agent's packages. Each sandbox has a *scratch folder*,
which holds its temporary files and its private copy of the agent's folder.

The warden is a process of its own for three reasons. It outlives a host that is killed, and cleans
up. It may fork and handle signals, which a library must not do in its user's process. And its
blocking work stays off the host's event loop. It starts without site-packages, to start fast.

Begin with `main.py`. The files are:

    start.py          starts the warden, from the host's process
    main.py           the messages to and from the host, and the life cycle of a sandbox
    loop.py           the event loop
    recipe.py         how to start one agent
    pool.py           starts one agent's sandboxes, and keeps a spare one ready
    template.py       the warden's record of one template
    sandbox.py        the warden's record of one sandbox
    launch.py         starts a new, confined interpreter
    mounter.py        the helper process that builds mount namespaces
    limits.py         enforces the limits on memory, processes and disk
    usage.py          measures memory, processes and disk
    processes.py      finds and kills processes
    scratch_root.py   the folder that holds all the scratch folders
    scratch.py        removes scratch folders
    policy/           works out what an agent may do, as Landlock rules and a seccomp filter
    supervisor/       decides the system calls that the filter passes to the warden
    workdir/          makes each conversation's private copy of the agent's folder
"""
