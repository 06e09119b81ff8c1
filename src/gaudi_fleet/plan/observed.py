"""The fleet's actual state: the inventory's hosts, and the replicas, holds and releases that their surveys report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gaudi_fleet.agent.model.ledger import Ledger
from gaudi_fleet.agent.model.replica import Hold, Holds, Phase, Release, Replica, Status
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.plan.merge import merge, merge_holds


@dataclass(frozen=True)
class Topology:
    """The inventory's hosts, with their groups and addresses."""

    gaudi: tuple[str, ...]
    balancers: tuple[str, ...]
    state_hosts: tuple[str, ...]  # the hosts that keep a copy of the ledger
    addresses: Mapping[str, str]  # the address at which balancers reach each host
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    limit: frozenset[str] | None = None  # the hosts inside `--limit`; None without that flag
    name: str = "INVENTORY"  # the inventory's path as the operator typed it, for messages
    # This has the SSH alias of each host to which ssh_config gives a HostName.
    aliases: Mapping[str, str] = field(default_factory=dict)
    client_addresses: Mapping[str, str] = field(default_factory=dict)  # By balancer: the address to give to clients.

    @property
    def hosts(self) -> tuple[str, ...]:
        """All hosts in the order of locking, which begins with the state hosts and is the same for every operator."""
        return tuple(dict.fromkeys((*sorted(self.state_hosts), *self.balancers, *self.gaudi)))

    def in_limit(self, host: str) -> bool:
        return self.limit is None or host in self.limit


class ReplicaKey(NamedTuple):
    """A replica's host and name, which identify it across the fleet. It prints as in `gaudi02 gemma-1`."""

    host: str
    name: str

    def __str__(self) -> str:
        return f"{self.host} {self.name}"


@dataclass(frozen=True)
class ObservedReplica:
    """An existing replica, as its host reports it, or as the ledger records it if that host is unreachable."""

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
    """The surveys of the reachable hosts, and the views of the whole fleet that follow from them."""

    topology: Topology
    surveys: Mapping[str, Survey]
    unreachable: Mapping[str, str] = field(default_factory=dict)  # the error of each host that has no survey
    remembered: Ledger | None = None  # the ledger as this run last wrote it

    @cached_property
    def ledger(self) -> Ledger:
        """All copies of the ledger that are known, merged."""
        return merge((self.remembered, *(survey.ledger for survey in self.surveys.values())))

    @cached_property
    def hold_record(self) -> Holds:
        """The holds and their ends from the ledger and from all hosts, since any of them may have missed one."""
        own = (Holds(survey.holds, survey.ended_holds) for survey in self.surveys.values())
        return merge_holds((Holds(self.ledger.holds, self.ledger.ended_holds), *own))

    @property
    def holds(self) -> tuple[Hold, ...]:
        """The holds in force."""
        return self.hold_record.holds

    @cached_property
    def replicas(self) -> tuple[ObservedReplica, ...]:
        """The replicas on the inventory's Gaudi hosts, reachable or not, sorted by service and number."""
        gaudi, address = set(self.topology.gaudi), self.topology.addresses
        found = [(host, status) for host, survey in self.surveys.items() if host in gaudi for status in survey.replicas]
        found += [
            (placed.host, Status(placed.replica, Phase.UNREACHABLE))
            for placed in self.ledger.placed
            if placed.host in gaudi and placed.host not in self.surveys
        ]
        replicas = (
            ObservedReplica(host, address[host], status, self.hold_on(host, status.replica.name))
            for host, status in found
        )
        return tuple(
            sorted(replicas, key=lambda each: (each.replica.service, replica_number(each.replica.name), each.host))
        )

    @cached_property
    def departed(self) -> tuple[ObservedReplica, ...]:
        """The replicas that the ledger records on hosts which are no longer Gaudi hosts of the inventory."""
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
        """The Gaudi hosts that are reachable, are not held, and are inside `--limit`."""
        usable = (host for host in self.topology.gaudi if host in self.surveys and host not in self.held_hosts)
        return tuple(filter(self.topology.in_limit, usable))

    def with_survey(self, host: str, survey: Survey) -> Observed:
        return replace(self, surveys={**self.surveys, host: survey})

    def hold_on(self, host: str, replica: str) -> Hold | None:
        return next((hold for hold in self.holds if hold.host == host and hold.covers(replica)), None)


def replica_number(replica: str) -> int:
    """Return the number at the end of a replica's name, such as 2 for gemma-2."""
    return int(replica.rpartition("-")[2])
