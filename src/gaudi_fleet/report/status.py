"""Builds the report of `gaudi-fleet status`: a row for each replica, counts for each service, and any problems."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gaudi_fleet.agent.model.job import Holder
from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.model.replica import Hold, Phase, Receipt
from gaudi_fleet.agent.model.traffic import ResponseCounts, Route
from gaudi_fleet.agent.paths import engine_port
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import availability, canaries, damage, deployed, stale_balancers, stragglers, suspect_cards
from gaudi_fleet.plan.observed import NOT_LISTED, Observed, ObservedReplica, ReplicaKey
from gaudi_fleet.report import canary
from gaudi_fleet.spec.model import Fleet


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
    balancers: Mapping[str, Route]
    requests: int | None  # In flight. None if the host does not answer.
    restarts: int | None
    verdict: LastVerdict | None
    last_exit: str | None
    answers: Mapping[str, ResponseCounts]  # As each balancer has counted them since its last reload.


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
    warnings: tuple[Problem, ...] = ()  # Faults that leave every deployed replica serving.
    canaries: tuple[canary.CanaryRow, ...] = ()
    card_deaths: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # The last day's, by host and module.


def fleet_status(fleet: Fleet, observed: Observed, receipts: Mapping[ReplicaKey, Receipt]) -> FleetStatus:
    """Build the report. `receipts` has each replica's latest probe results, by host and replica name."""
    # Compare with what was deployed, and ignore undeployed edits to the fleet file or the inventory.
    fleet, observed = deployed.fleet_of(observed.ledger) or fleet, deployed.without_edits(observed)
    rows = tuple(
        _row(existing, observed, receipts.get(existing.key)) for existing in (*observed.replicas, *observed.departed)
    )
    services = {name: _count_replicas(fleet, name, observed) for name in (*fleet.services, *observed.by_service)}
    holder = next((survey.holder for survey in observed.surveys.values() if survey.holder), None)
    problems, warnings = tuple(_problems(observed, services)), tuple(_warnings(observed))
    deaths = {host: suspect_cards.deaths_by_card(each) for host, each in observed.surveys.items() if each.deaths}
    marked = (canary.row(name, each) for name, found in observed.by_service.items() for each in canaries.among(found))
    return FleetStatus(fleet.name, services, rows, observed.holds, holder, problems, warnings, tuple(marked), deaths)


def row_note(row: ReplicaRow, age: str) -> str:
    """Return the text for a row's last column: why it is in its phase, or else its last probe result and last exit.

    `age` is the time since that probe result, already formatted.
    """
    if row.detail:
        return row.detail.splitlines()[0]
    parts = []
    if (last := row.verdict) and last.release == row.release:
        outcome = f"passed {count(last.probes, 'probe')}" if last.passed else f"failed {last.failures[0]}"
        parts.append(f"{outcome} {age} ago")
    if row.last_exit:
        parts.append(f"last exit: {row.last_exit}")
    return " ".join("; ".join(parts).split())


def _row(existing: ObservedReplica, observed: Observed, receipt: Receipt | None) -> ReplicaRow:
    status, replica, reachable = existing.status, existing.replica, existing.host in observed.surveys
    detail = status.detail
    if existing.host not in observed.topology.gaudi or observed.unreachable.get(existing.host) == NOT_LISTED:
        reachable, detail = False, "its host has left the inventory"
    elif not reachable:
        detail = "last known state, from the ledger"
    elif existing.gate_open and not existing.serving:
        detail = existing.condition
    counted = {host: each.answers.get(existing.server) for host, each in observed.routing_balancers.items()}
    return ReplicaRow(
        name=replica.name,
        service=existing.service,
        host=existing.host,
        modules=replica.current.modules,
        port=engine_port(replica.slot),
        image=replica.current.label,
        release=replica.current.release,
        phase=status.phase,
        detail=detail,
        balancers={host: _route(existing, host, observed) for host in observed.topology.balancers},
        requests=status.streams if reachable else None,
        restarts=status.restarts if reachable else None,
        verdict=_verdict(receipt) if receipt else None,
        last_exit=status.cause or None,
        answers={host: answers for host, answers in counted.items() if answers},
    )


def _verdict(receipt: Receipt) -> LastVerdict:
    results = sorted(receipt.results, key=lambda result: not result.blocks)
    failures = tuple(str(result) for result in results if result.verdict is not Verdict.PASS)
    return LastVerdict(receipt.passed, receipt.finished, receipt.release, len(results), failures)


def _route(existing: ObservedReplica, balancer: str, observed: Observed) -> Route:
    survey = observed.surveys.get(balancer)
    return Route.of(survey.balancer.servers.get(existing.server)) if survey and survey.balancer else Route.UNKNOWN


def _count_replicas(fleet: Fleet, service: str, observed: Observed) -> ReplicaCounts:
    replicas = observed.by_service.get(service, [])
    return ReplicaCounts(
        serving=sum(existing.serving for existing in replicas),
        wanted=fleet.services[service].replicas if service in fleet.services else 0,
        held=sum(existing.hold is not None for existing in replicas),
    )


def _warnings(observed: Observed) -> Iterator[Problem]:
    for host, why in observed.unreachable.items():
        if why == NOT_LISTED:
            yield Problem(host, why, "it is not checked; put it back in the inventory, or deploy its removal")
    yield from damage.problems(observed, sorted(observed.held_hosts & observed.surveys.keys()))
    yield from stragglers.among(observed, observed.replicas)
    yield from suspect_cards.warnings(observed)


def _problems(observed: Observed, services: Mapping[str, ReplicaCounts]) -> Iterator[Problem]:
    for host, why in observed.unreachable.items():
        if host not in observed.held_hosts and why != NOT_LISTED:
            yield Problem(host, why, "repair it, or hold it" if host in observed.topology.gaudi else "repair it")
    wanted = {name: counts.wanted for name, counts in services.items()}
    # An operator's hold excuses a missing replica. A hold by `heal` does not, since no person chose it.
    yield from availability.shortfalls(observed, wanted, excuses=lambda hold: not hold.by_heal)
    yield from availability.unreached(observed)
    yield from stale_balancers.problems(observed)
    yield from damage.problems(observed, (host for host in observed.surveys if host not in observed.held_hosts))
