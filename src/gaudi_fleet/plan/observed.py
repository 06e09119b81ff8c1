"""The inventory, and what its hosts said."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gaudi_fleet.agent.model.ledger import Ledger, newest
from gaudi_fleet.agent.model.replica import Hold, Phase, Release, Replica, Status
from gaudi_fleet.agent.model.survey import Survey


@dataclass(frozen=True)
class Topology:
    gaudi: tuple[str, ...]
    balancers: tuple[str, ...]
    state_hosts: tuple[str, ...]
    addresses: Mapping[str, str]  # as balancers reach each host
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    limit: frozenset[str] | None = None
    name: str = "INVENTORY"  # as the operator typed it
    aliases: Mapping[str, str] = field(default_factory=dict)  # by host: its name, where ssh_config gives it a HostName
    client_addresses: Mapping[str, str] = field(default_factory=dict)  # By balancer: the address to give to clients.

    @property
    def hosts(self) -> tuple[str, ...]:
        """State hosts first, and in the same order for everybody: it is the order of locking."""
        return tuple(dict.fromkeys((*sorted(self.state_hosts), *self.balancers, *self.gaudi)))

    def in_limit(self, host: str) -> bool:
        return self.limit is None or host in self.limit


class ReplicaKey(NamedTuple):
    """Identifies a replica. Its name alone does not, since a host that was cut off can come back with a duplicate."""

    host: str
    name: str

    def __str__(self) -> str:
        return f"{self.host} {self.name}"


@dataclass(frozen=True)
class ObservedReplica:
    """A replica, as its host or else the ledger has it."""

    host: str
    address: str
    status: Status
    hold: Hold | None = None

    @property
    def replica(self) -> Replica:
        return self.status.replica

    @property
    def key(self) -> ReplicaKey:
        return ReplicaKey(self.host, self.replica.name)

    @property
    def serving(self) -> bool:
        return self.status.phase is Phase.SERVING and self.hold is None


@dataclass(frozen=True)
class Observed:
    topology: Topology
    surveys: Mapping[str, Survey]
    unreachable: Mapping[str, str] = field(default_factory=dict)  # and why
    remembered: Ledger | None = None  # as this run last wrote it

    @cached_property
    def ledger(self) -> Ledger:
        return newest((self.remembered, *(survey.ledger for survey in self.surveys.values())))

    @cached_property
    def holds(self) -> tuple[Hold, ...]:
        """A hold counts wherever it is written: a host may have been down, or the ledger lost."""
        found = [*(hold for survey in self.surveys.values() for hold in survey.holds), *self.ledger.holds]
        return tuple({(hold.host, hold.replica): hold for hold in found}.values())

    @cached_property
    def replicas(self) -> tuple[ObservedReplica, ...]:
        """On the inventory's Gaudi hosts."""
        gaudi, address = set(self.topology.gaudi), self.topology.addresses
        found = [(host, status) for host, survey in self.surveys.items() if host in gaudi for status in survey.replicas]
        found += [
            (placed.host, Status(placed.replica, Phase.UNREACHABLE))
            for placed in self.ledger.placed
            if placed.host in gaudi and placed.host not in self.surveys
        ]
        existing = (
            ObservedReplica(host, address[host], status, self.hold_on(host, status.replica.name))
            for host, status in found
        )
        return tuple(sorted(existing, key=lambda each: (each.replica.service, number(each.replica.name), each.host)))

    @cached_property
    def strays(self) -> tuple[ObservedReplica, ...]:
        """On hosts that are no longer Gaudi hosts of the inventory."""
        gaudi = set(self.topology.gaudi)
        return tuple(
            ObservedReplica(
                each.host,
                each.address,
                Status(each.replica, Phase.UNREACHABLE),
                self.hold_on(each.host, each.replica.name),
            )
            for each in self.ledger.placed
            if each.host not in gaudi
        )

    @cached_property
    def by_service(self) -> Mapping[str, list[ObservedReplica]]:
        found: dict[str, list[ObservedReplica]] = {}
        for existing in self.replicas:
            found.setdefault(existing.replica.service, []).append(existing)
        return found

    @cached_property
    def releases(self) -> Mapping[str, Release]:
        return {id: release for survey in self.surveys.values() for id, release in survey.releases.items()}

    @cached_property
    def held_hosts(self) -> frozenset[str]:
        return frozenset(hold.host for hold in self.holds if hold.replica is None)

    @cached_property
    def changeable(self) -> tuple[str, ...]:
        """The Gaudi hosts that answer, are not held, and are inside `--limit`."""
        there = (host for host in self.topology.gaudi if host in self.surveys and host not in self.held_hosts)
        return tuple(filter(self.topology.in_limit, there))

    def with_survey(self, host: str, survey: Survey) -> Observed:
        return replace(self, surveys={**self.surveys, host: survey})

    def hold_on(self, host: str, replica: str) -> Hold | None:
        return next((hold for hold in self.holds if hold.host == host and hold.covers(replica)), None)


def number(replica: str) -> int:
    return int(replica.rpartition("-")[2])
