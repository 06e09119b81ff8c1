"""Works out from the fleet file which API keys, TLS and firewall protect each service.

The printed plan, the deployment record and the check against exposing a service all use this one result.
"""

from __future__ import annotations

from gaudi_fleet.agent.model.protection import FINGERPRINT_LENGTH, NOBODYS_KEY, KeyFingerprint, Protection
from gaudi_fleet.render.front_door import sha256
from gaudi_fleet.render.haproxy import Credentials
from gaudi_fleet.spec.model import Fleet, Service


def protections(fleet: Fleet, credentials: Credentials) -> dict[str, Protection]:
    """Return each service's protection, which is the same on its own port and on the endpoint."""
    return {name: _protection(fleet, service, credentials) for name, service in fleet.services.items()}


def _protection(fleet: Fleet, service: Service, credentials: Credentials) -> Protection:
    hashes = [(key and sha256(key), "") for key in credentials.keys.get(service.name, ())]
    hashes += [(digest, name) for name, digest in credentials.named.items() if fleet.keys[name].may_use(service.name)]
    keys = tuple(
        KeyFingerprint(digest[:FINGERPRINT_LENGTH], name) for digest, name in hashes
    )  # An unread secret gives "".
    return Protection(
        port=service.port,
        keys=keys or ((NOBODYS_KEY,) if fleet.needs_key(service) else ()),
        tls=fleet.certificate is not None,
        firewall=fleet.allow_from is not None,
    )
