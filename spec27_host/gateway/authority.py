"""The certificate authority with which the gateway reads a sandbox's HTTPS.

Each `Host` makes a new key, which stays in that process's memory. Only sandboxes trust it.
"""

import datetime
import ipaddress
import os
import ssl
import tempfile
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_LIFETIME = datetime.timedelta(days=3650)  # A host may run for a long time.
_MAX_CACHED_CONTEXTS = 256
_MAX_COMMON_NAME_CHARACTERS = 64
_KEY_USAGES = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
)


class CertificateAuthority:
    """Issues a certificate for each server name that an agent connects to."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Spec27 gateway {os.urandom(4).hex()}")
        builder = self._builder(self._name, self._key, "key_cert_sign", "crl_sign")
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        builder = builder.add_extension(constraints, critical=True)
        self.certificate = builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)
        self.context_for = lru_cache(_MAX_CACHED_CONTEXTS)(self._context_for)
        """Returns the server-side TLS context for a host name or an address."""

    def _context_for(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        subject: x509.GeneralName
        try:
            subject = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            subject = x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            self._builder(_name(host[:_MAX_COMMON_NAME_CHARACTERS]), key, "digital_signature")
            .add_extension(x509.SubjectAlternativeName([subject]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0  # Few clients resume a session, and each ticket costs both sides.
        # `ssl` reads a key only from a file. The file holds this server's key, encrypted, and
        # never the authority's key.
        password = os.urandom(32).hex().encode()
        encryption = serialization.BestAvailableEncryption(password)
        with tempfile.NamedTemporaryFile() as file:
            file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption))
            file.write(certificate.public_bytes(_PEM))
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *usages: str
    ) -> x509.CertificateBuilder:
        """Start a certificate for `subject`, whose key may be used only for `usages`."""
        now = datetime.datetime.now(datetime.UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=1))
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.KeyUsage(**{u: u in usages for u in _KEY_USAGES}), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
