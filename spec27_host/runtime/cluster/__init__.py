"""Sandboxes on the nodes of a Ray cluster. It needs the `ray` extra.

Only the sandboxes move. Users, checks, judges and the store stay in the process that plays the run,
so budgets and human turns work as they do on one machine.
"""
