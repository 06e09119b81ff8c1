"""Says how the fleet file protects each service. The plan, the ledger and the guard against exposure all ask here."""

from __future__ import annotations

import hashlib

from gaudi_fleet.agent.model.protection import Key, Protection
from gaudi_fleet.render.haproxy import Credentials
from gaudi_fleet.spec.model import Fleet

FINGERPRINT_LENGTH = 8


def protections(fleet: Fleet, credentials: Credentials) -> dict[str, Protection]:
    """Return each service's protection. It has keys only if every way to it through a balancer asks for one."""
    return {
        name: Protection(
            port=service.port,
            keys=tuple(Key(_fingerprint(key)) for key in credentials.keys.get(name, ())),
            tls=fleet.certificate is not None,
            firewall=fleet.allow_from is not None,
        )
        for name, service in fleet.services.items()
    }


def _fingerprint(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:FINGERPRINT_LENGTH]
