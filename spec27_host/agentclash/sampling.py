"""Choose the conversations that people are asked to review."""

import uuid


def is_sampled(conversation_id: str, rate: float) -> bool:
    """AgentClash's rule, on the id's 32-bit FNV-1a hash."""
    hashed = 0x811C9DC5
    for byte in uuid.UUID(conversation_id).bytes if rate else ():
        hashed = (hashed ^ byte) * 0x01000193 % 2**32
    return hashed % 10_000 < rate * 10_000
