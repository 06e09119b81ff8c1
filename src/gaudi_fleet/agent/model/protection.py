"""Data classes that describe how a service is secured: its API keys, TLS, and the firewall in front of its engines."""

from dataclasses import dataclass

FINGERPRINT_LENGTH = 8


@dataclass(frozen=True)
class KeyFingerprint:
    """An API key's name and fingerprint. Both are safe to print, unlike the key itself."""

    fingerprint: str  # The start of its SHA-256. It is empty if the secret could not be read.
    name: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.fingerprint})" if self.name and self.fingerprint else self.name or self.fingerprint


NOBODYS_KEY = KeyFingerprint(
    "none"
)  # A placeholder for a service that requires a key, although no key is allowed to use it.


@dataclass(frozen=True)
class Protection:
    """How one service is protected."""

    port: int | None = None  # Its own port on the balancers.
    keys: tuple[KeyFingerprint, ...] = ()  # The keys that may use it. With none, it asks for no key.
    tls: bool = False
    firewall: bool = False  # Whether `allow_from` asks for one. A service with keys has one in any case.
