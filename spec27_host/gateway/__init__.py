"""The gateway: it sees, records, replays and disturbs the HTTP of a conversation.

    sandbox ─connect─► warden ─socket─► entrances ─► connection ─► http ─► upstream, or a tape

All that comes from a sandbox is untrusted. Only `keys` is imported for an unobserved agent.
"""
