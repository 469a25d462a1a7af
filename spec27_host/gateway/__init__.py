"""The gateway reads, records and replays a conversation's HTTP, and injects a case's faults.

    sandbox ─connect─► warden ─socket─► ingress ─► connection ─► http ─► a responder

An *exchange* is one request with its response. A *tape* is a list of recorded exchanges from which
requests are answered. A *gap* is a note about traffic that the gateway could not read.

All that comes from a sandbox is untrusted. Only `keys` is imported for an unobserved agent.
"""
