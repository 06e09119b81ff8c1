"""Renders the balancers' HAProxy configuration, with its certificate, key files, maps and systemd unit."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.applied import Applied
from gaudi_fleet.agent.model.file import PRIVATE, File
from gaudi_fleet.agent.model.ledger import Placed
from gaudi_fleet.agent.model.timers import CHECKS_TO_FALL
from gaudi_fleet.render import affinity, front_door, observability
from gaudi_fleet.render.templates import render
from gaudi_fleet.spec.model import Fleet

# An answer that is not streamed sends nothing while it is queued and generated, and that alone can take half an hour.
LONGEST_SILENCE = 2 * 3600
# A peer that acknowledges nothing for this many seconds has vanished. A client's network is the less steady one.
LOST_CLIENT_TIMEOUT = 45
LOST_ENGINE_TIMEOUT = 30


@dataclass(frozen=True)
class Credentials:
    """The secrets with which balancers serve TLS and check API keys."""

    certificate: str | None = field(default=None, repr=False)  # PEM, including the private key
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)  # the API keys of each service
    named: Mapping[str, str] = field(default_factory=dict, repr=False)  # the SHA-256 of each named key
    # If this is set, the secrets are only placeholders, and balancers keep the files that this deploy made of them.
    kept: Applied | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Configuration:
    """All the files of a balancer, which are the same on every balancer."""

    files: tuple[File, ...] = field(repr=False)
    description: str  # a hash that the running HAProxy reports, which shows what it has really loaded
    servers: tuple[str, ...]

    @property
    def front(self) -> str:
        """The hash of all that clients see: services, ports, keys and the certificate."""
        return self.description.partition("-")[0]

    def is_same_for_clients(self, description: str) -> bool:
        """Whether the configuration with that description has the same services, ports, keys and certificate."""
        return description.partition("-")[0] == self.front


def configuration(fleet: Fleet, backends: Sequence[Placed], credentials: Credentials) -> Configuration:
    """Render a balancer's files for these replicas.

    The description is two hashes: one of what clients see, and one of the configuration's text and the other files.
    """
    secret = [File(str(paths.CONFIG / "tls.pem"), credentials.certificate, PRIVATE)] if credentials.certificate else []
    secret += front_door.key_files(fleet, credentials.keys, credentials.named)

    servers: dict[str, list[Placed]] = {name: [] for name in fleet.services}
    for placed in backends:
        servers.get(placed.replica.service, []).append(placed)
    shares = {name: _shares(listed) for name, listed in servers.items()}
    homes = {
        name: affinity.homes(server for server in map(server_name, servers[name]) if server not in shares[name])
        for name, each in sorted(fleet.services.items())
        if each.routes_by_prefix
    }
    public = [File(str(paths.CONFIG / f"{name}.homes"), text) for name, text in homes.items()]
    public += [File(str(paths.CONFIG / "openings.map"), affinity.OPENINGS)] if homes else []
    silence = max([LONGEST_SILENCE, *(service.drain_timeout for service in fleet.services.values())])
    public += [*front_door.files(fleet), *front_door.reader_files(fleet, silence)]
    text = render(
        "haproxy.cfg",
        fleet=fleet,
        servers=servers,
        server_name=server_name,
        origins=front_door.origins,
        homes=homes,
        shares=shares,
        affinity=affinity,
        falls=CHECKS_TO_FALL,
        silence=silence,
        client_timeout=LOST_CLIENT_TIMEOUT,
        engine_timeout=LOST_ENGINE_TIMEOUT,
        tls=credentials.certificate is not None,
    )
    front = _hash(*front_door.as_clients_see_it(fleet), *(file.content for file in secret))
    secret += [observability.certificate_metrics(credentials.certificate)] if credentials.certificate else []
    if kept := credentials.kept:
        front, secret = kept.front, [File(path, "", PRIVATE, digest) for path, digest in kept.private.items()]
    description = f"{front}-{_hash(text, *(file.content for file in public))}"
    files = (
        *secret,
        *public,
        File(str(paths.BALANCER_CONFIG), f"{text}\nglobal\n  description {description}\n"),
        File(str(paths.UNITS / paths.BALANCER_UNIT), render("balancer.service", has_reader=fleet.front_door)),
        File(str(paths.UNITS / paths.EJECTOR_UNIT), render("ejector.service")),
        *observability.access_log_units(fleet),
    )
    return Configuration(files, description, tuple(server_name(each) for found in servers.values() for each in found))


def server_name(placed: Placed) -> str:
    """Return a replica's server name in HAProxy.

    It includes the address and port, because the state saved at a reload is matched by name and would override both.
    """
    return f"{placed.replica.name}:{placed.address}:{paths.engine_port(placed.replica.slot)}"


def _shares(listed: Sequence[Placed]) -> dict[str, int]:
    """Return each canary's traffic share, out of `affinity.DRAWS`.

    The newest is listed first, and so gets its share.
    """
    marks = ((each, mark.share) for each in listed if (mark := each.replica.current.canary) and mark.share)
    ranked = sorted(marks, key=lambda pair: -(pair[0].replica.current.since or math.inf))
    return {server_name(each): round(share / 100 * affinity.DRAWS) for each, share in ranked}


def _hash(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]
