"""Holds the fleet's actual state: the inventory's hosts, the facts gathered from them, and the replicas they run.

One host's facts are its survey. `Observed` combines the surveys into views of the whole fleet, such as which replicas
serve and which hosts are held (cordoned).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.ledger import Ledger, Placed
from gaudi_fleet.agent.model.replica import Hold, Holds, Phase, Release, Replica, Status
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.model.traffic import Route
from gaudi_fleet.plan.merge import merge, merge_holds
from gaudi_fleet.render.haproxy import server_name

# This is the reason in `Observed.unreachable` for a host that we have not asked, as an edit has taken it out.
NOT_LISTED = "was deployed to, but is no longer listed"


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
    # What each balancer does with it. One whose HAProxy is not running has no clients, and is left out.
    routes: Mapping[str, Route] = field(default_factory=dict)
    heir: str = ""  # The new name of its service, if that has been renamed.

    @property
    def replica(self) -> Replica:
        return self.status.replica

    @property
    def service(self) -> str:
        """The service whose clients it serves."""
        return self.heir or self.replica.service

    @property
    def is_inherited(self) -> bool:
        """Whether it still has the name that its service had before a rename."""
        return self.service != self.replica.service

    @property
    def key(self) -> ReplicaKey:
        return ReplicaKey(self.host, self.replica.name)

    @property
    def server(self) -> str:
        """Its name in HAProxy."""
        return server_name(Placed(self.host, self.address, self.replica))

    @property
    def gate_open(self) -> bool:
        return self.status.phase is Phase.SERVING and self.hold is None

    @property
    def serving(self) -> bool:
        """Whether clients can reach it through every balancer that answers us. Only then does it count as capacity."""
        return self.gate_open and all(route in (Route.UP, Route.UNKNOWN) for route in self.routes.values())

    @property
    def in_use(self) -> bool:
        """Whether any balancer may be sending it requests, so that stopping it would cost capacity."""
        return self.serving or (self.gate_open and not {Route.UP, Route.UNKNOWN}.isdisjoint(self.routes.values()))

    @property
    def cut_off(self) -> bool:
        """Whether its gate is open but a balancer cannot reach it. No restart or new release would change that."""
        return self.gate_open and not {Route.CLOSED, Route.DOWN, Route.ABSENT}.isdisjoint(self.routes.values())

    @property
    def condition(self) -> str:
        """Its phase in a word, or else which balancers leave it out."""
        if not self.gate_open or self.serving:
            return self.status.phase.value
        missing = [host for host, route in self.routes.items() if route not in (Route.UP, Route.UNKNOWN)]
        return f"{'cut off from' if self.cut_off else 'ejected by'} {', '.join(missing)}"


@dataclass(frozen=True)
class Observed:
    """The surveys of the reachable hosts, and the views of the whole fleet that follow from them."""

    topology: Topology
    surveys: Mapping[str, Survey]
    unreachable: Mapping[str, str] = field(default_factory=dict)  # the error of each host that has no survey
    remembered: Ledger | None = None  # the ledger as this run last wrote it
    renamed: Mapping[str, str] = field(default_factory=dict)  # the new name of each service that this run renames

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
    def running_balancers(self) -> Mapping[str, Balancer]:
        """The balancers that answer us and have HAProxy running."""
        found = {host: self.surveys[host].balancer for host in self.topology.balancers if host in self.surveys}
        return {host: balancer for host, balancer in found.items() if balancer and balancer.loaded}

    @cached_property
    def routing_balancers(self) -> Mapping[str, Balancer]:
        """The running balancers that decide whether a replica counts as serving.

        Held ones count only if all are held.
        """
        unheld = {host: each for host, each in self.running_balancers.items() if host not in self.held_hosts}
        return unheld or self.running_balancers

    @property
    def balancers_to_configure(self) -> list[str]:
        """The balancers that answer us. A held one is kept up to date while it runs, and is not started."""
        stopped_on_purpose = self.held_hosts - self.running_balancers.keys()
        return [host for host in self.topology.balancers if host in self.surveys and host not in stopped_on_purpose]

    @property
    def settled(self) -> bool:
        """Whether every balancer's latest health check of every open gate has passed. If not, the next one may pass."""
        servers = [existing.server for existing in self.replicas if existing.gate_open]
        statuses = {each.servers.get(server) for each in self.routing_balancers.values() for server in servers}
        return statuses <= {"UP", "NOLB", None}

    @cached_property
    def replicas(self) -> tuple[ObservedReplica, ...]:
        """The replicas on the inventory's Gaudi hosts, reachable or not, sorted by service and number."""
        gaudi, address = set(self.topology.gaudi), self.topology.addresses
        found = [(host, status) for host, survey in self.surveys.items() if host in gaudi for status in survey.replicas]
        found += [
            (placed.host, Status(placed.replica, self._phase_from_afar(placed)))
            for placed in self.ledger.placed
            if placed.host in gaudi and placed.host not in self.surveys
        ]
        replicas = (
            ObservedReplica(
                host,
                address[host],
                status,
                self.hold_on(host, status.replica.name),
                self._routes(Placed(host, address[host], status.replica)),
                self._heir(status.replica),
            )
            for host, status in found
        )
        return tuple(sorted(replicas, key=lambda each: (each.service, replica_number(each.replica.name), each.host)))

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
                heir=self._heir(each.replica),
            )
            for each in self.ledger.placed
            if each.host not in gaudi
        )

    @cached_property
    def by_service(self) -> Mapping[str, list[ObservedReplica]]:
        found: dict[str, list[ObservedReplica]] = {}
        for existing in self.replicas:
            found.setdefault(existing.service, []).append(existing)
        return found

    @cached_property
    def replica_names(self) -> frozenset[str]:
        """The names that a new replica must not get: those in use, and those the ledger lists from a rename."""
        existing = (each.replica.name for each in (*self.replicas, *self.departed))
        return frozenset((*existing, *(self.ledger.applied.inherited if self.ledger.applied else ())))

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

    def service_of(self, replica: Replica) -> str:
        """Return the service whose clients a replica serves. Its own record keeps the name from before a rename."""
        applied = self.ledger.applied
        deployed = applied.inherited.get(replica.name, replica.service) if applied else replica.service
        return self.renamed.get(deployed, deployed)

    def _heir(self, replica: Replica) -> str:
        return "" if (service := self.service_of(replica)) == replica.service else service

    def _phase_from_afar(self, placed: Placed) -> Phase:
        """Return the phase of a replica whose host has no survey. For a host we did not ask, the balancers decide."""
        if self.unreachable.get(placed.host) != NOT_LISTED:
            return Phase.UNREACHABLE
        heard_open = not {Route.UP, Route.EJECTED}.isdisjoint(self._routes(placed).values())
        return Phase.SERVING if heard_open else Phase.UNREACHABLE

    def _routes(self, placed: Placed) -> dict[str, Route]:
        silent = {host: Route.UNKNOWN for host in self.topology.balancers if host not in self.surveys}
        server = server_name(placed)
        return silent | {host: Route.of(each.servers.get(server)) for host, each in self.routing_balancers.items()}


def replica_number(replica: str) -> int:
    """Return the number at the end of a replica's name, such as 2 for gemma-2."""
    return int(replica.rpartition("-")[2])
