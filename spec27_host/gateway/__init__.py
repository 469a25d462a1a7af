"""The gateway: it sees, records, replays and disturbs the HTTP of a conversation.

    sandbox ─connect─► warden ─socket─► entrances ─► connection ─► http ─► upstream, or a tape

All that comes from a sandbox is untrusted. Nothing here is imported unless an agent is observed.
"""
