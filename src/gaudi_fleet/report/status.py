"""Builds the report of `gaudi-fleet status`: a row for each replica, counts for each service, and any problems."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gaudi_fleet.agent.model.job import Holder
from gaudi_fleet.agent.model.ledger import Placed
from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.model.replica import Hold, Phase, Receipt
from gaudi_fleet.agent.paths import BALANCER_UNIT, engine_port
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.observed import Observed, ObservedReplica, ReplicaKey
from gaudi_fleet.render.haproxy import server_name
from gaudi_fleet.spec.model import Fleet

# Our name for the first word of a server's status in HAProxy. A closed gate puts its server in maintenance. Any other
# status is "down", which is what a gate that does not answer gets.
BALANCER_STATES = {"UP": "up", "MAINT": "closed", "DRAIN": "closed"}


@dataclass(frozen=True)
class LastVerdict:
    """The result of the latest run of a replica's probes."""

    passed: bool
    at: float
    release: str
    probes: int
    failures: tuple[str, ...]  # Includes the probes that only warn, after those that block.


@dataclass(frozen=True)
class ReplicaRow:
    """One replica in the report. The fields are the keys of `replicas` in `status --json`."""

    name: str
    service: str
    host: str
    modules: tuple[int, ...]
    port: int
    image: str
    release: str
    phase: Phase
    detail: str
    balancers: Mapping[str, str]  # What each balancer thinks of it: up, closed, down, absent or unknown.
    requests: int | None  # In flight. None if the host does not answer.
    restarts: int | None
    verdict: LastVerdict | None
    last_exit: str | None


@dataclass(frozen=True)
class ReplicaCounts:
    serving: int
    wanted: int
    held: int


@dataclass(frozen=True)
class FleetStatus:
    """The whole report. The fields are the keys of `status --json`."""

    fleet: str
    services: Mapping[str, ReplicaCounts]
    replicas: tuple[ReplicaRow, ...]
    holds: tuple[Hold, ...]
    lock: Holder | None
    problems: tuple[Problem, ...]


def fleet_status(fleet: Fleet, observed: Observed, receipts: Mapping[ReplicaKey, Receipt]) -> FleetStatus:
    """Build the report. `receipts` has each replica's latest probe results, by host and replica name."""
    rows = tuple(
        _row(existing, observed, receipts.get(existing.key)) for existing in (*observed.replicas, *observed.departed)
    )
    services = {name: _count_replicas(fleet, name, observed) for name in (*fleet.services, *observed.by_service)}
    holder = next((survey.holder for survey in observed.surveys.values() if survey.holder), None)
    return FleetStatus(fleet.name, services, rows, observed.holds, holder, tuple(_problems(observed, services, rows)))


def row_note(row: ReplicaRow, age: str) -> str:
    """Return the text for a row's last column: why it is in its phase, or else its last probe result and last exit.

    `age` is the time since that probe result, already formatted.
    """
    if row.detail:
        return row.detail.splitlines()[0]
    parts = []
    if (verdict := row.verdict) and verdict.release == row.release:
        outcome = f"passed {count(verdict.probes, 'probe')}" if verdict.passed else f"failed {verdict.failures[0]}"
        parts.append(f"{outcome} {age} ago")
    if row.last_exit:
        parts.append(f"last exit: {row.last_exit}")
    return " ".join("; ".join(parts).split())


def _row(existing: ObservedReplica, observed: Observed, receipt: Receipt | None) -> ReplicaRow:
    status, replica, reachable = existing.status, existing.replica, existing.host in observed.surveys
    detail = status.detail
    if existing.host not in observed.topology.gaudi:
        reachable, detail = False, "its host has left the inventory"
    elif not reachable:
        detail = "last known state, from the ledger"
    return ReplicaRow(
        name=replica.name,
        service=replica.service,
        host=existing.host,
        modules=replica.current.modules,
        port=engine_port(replica.slot),
        image=replica.current.label,
        release=replica.current.release,
        phase=status.phase,
        detail=detail,
        balancers={host: _balancer_state(existing, host, observed) for host in observed.topology.balancers},
        requests=status.streams if reachable else None,
        restarts=status.restarts if reachable else None,
        verdict=_verdict(receipt) if receipt else None,
        last_exit=status.cause or None,
    )


def _verdict(receipt: Receipt) -> LastVerdict:
    results = sorted(receipt.results, key=lambda result: not result.blocks)
    failures = tuple(str(result) for result in results if result.verdict is not Verdict.PASS)
    return LastVerdict(receipt.passed, receipt.finished, receipt.release, len(results), failures)


def _balancer_state(existing: ObservedReplica, balancer: str, observed: Observed) -> str:
    survey = observed.surveys.get(balancer)
    if survey is None or survey.balancer is None:
        return "unknown"
    status = survey.balancer.servers.get(server_name(Placed(existing.host, existing.address, existing.replica)))
    return "absent" if status is None else BALANCER_STATES.get(status.partition(" ")[0], "down")


def _count_replicas(fleet: Fleet, service: str, observed: Observed) -> ReplicaCounts:
    replicas = observed.by_service.get(service, [])
    return ReplicaCounts(
        serving=sum(existing.serving for existing in replicas),
        wanted=fleet.services[service].replicas if service in fleet.services else 0,
        held=sum(existing.hold is not None for existing in replicas),
    )


def _problems(
    observed: Observed, services: Mapping[str, ReplicaCounts], rows: tuple[ReplicaRow, ...]
) -> Iterator[Problem]:
    inventory = observed.topology.name
    for host, why in observed.unreachable.items():
        if host not in observed.held_hosts:
            yield Problem(host, why, "repair it, or hold it" if host in observed.topology.gaudi else "repair it")
    for name, counts in services.items():
        if (missing := counts.wanted - counts.serving - counts.held) > 0:
            placed = len(observed.by_service.get(name, ())) >= counts.wanted
            next_step = f"see `gaudi-fleet doctor {inventory}`" if placed else f"run `pyinfra {inventory} deploy.py`"
            yield Problem(name, f"lacks {count(missing, 'replica')}", next_step)
    for host in observed.topology.balancers:
        balancer = observed.surveys[host].balancer if host in observed.surveys else None
        unrouted = [row.name for row in rows if row.phase is Phase.SERVING and row.balancers[host] != "up"]
        if balancer and unrouted and balancer.loaded is None:
            yield Problem(host, "HAProxy is not running", f"read `systemctl status {BALANCER_UNIT}` there")
        elif balancer and unrouted:
            yield Problem(host, f"sends nothing to {', '.join(unrouted)}", f"see `gaudi-fleet doctor {inventory}`")
