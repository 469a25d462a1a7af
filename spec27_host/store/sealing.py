"""Encrypt a person's answer for the one process that waits for it.

The answer passes through the store before its secrets can be masked, and a database keeps copies
of deleted rows for a while. The private key is only ever in that process's memory.
"""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_KEY_BYTES = 32
_NONCE = bytes(12)  # Each message has a key of its own.


class Receiver:
    """Holds the private key that decrypts the answers sealed with `public_key`."""

    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()
        self.public_key = self._key.public_key().public_bytes_raw()

    def unseal(self, sealed: bytes) -> str:
        senders_key, encrypted = sealed[:_KEY_BYTES], sealed[_KEY_BYTES:]
        return _cipher(self._key, senders_key).decrypt(_NONCE, encrypted, None).decode()


def seal(text: str, receivers_key: bytes) -> bytes:
    """Encrypt text so that only the Receiver with this public key can read it."""
    own = X25519PrivateKey.generate()
    encrypted = _cipher(own, receivers_key).encrypt(_NONCE, text.encode(), None)
    return own.public_key().public_bytes_raw() + encrypted


def _cipher(own: X25519PrivateKey, other: bytes) -> ChaCha20Poly1305:
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    return ChaCha20Poly1305(HKDF(SHA256(), _KEY_BYTES, None, b"spec27 human turn").derive(shared))
