"""Choose the conversations that people are asked to review."""

import uuid


def is_sampled(conversation_id: str, rate: float) -> bool:
    """Whether a conversation is in the share `rate` that is reviewed.

    The id's 32-bit FNV-1a hash decides, so the same ids are chosen as by other runners of packs.
    """
    if not rate:
        return False
    hashed = 0x811C9DC5
    for byte in uuid.UUID(conversation_id).bytes:
        hashed = (hashed ^ byte) * 0x01000193 % 2**32
    return hashed % 10_000 < rate * 10_000
