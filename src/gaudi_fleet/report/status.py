"""How the fleet stands: what `status` shows."""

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
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.render.haproxy import server_name
from gaudi_fleet.spec.model import Fleet

# HAProxy's first word for a server. A closed gate puts it in maintenance, and a silent one takes it down.
VIEWS = {"UP": "up", "MAINT": "closed", "DRAIN": "closed"}


@dataclass(frozen=True)
class LastVerdict:
    passed: bool
    at: float
    release: str
    probes: int
    failures: tuple[str, ...]  # those that only warn, too


@dataclass(frozen=True)
class ReplicaRow:
    name: str
    service: str
    host: str
    modules: tuple[int, ...]
    port: int
    image: str
    release: str
    phase: Phase
    detail: str
    balancers: Mapping[str, str]
    requests: int | None  # None on a host that does not answer
    restarts: int | None
    verdict: LastVerdict | None
    last_exit: str | None


@dataclass(frozen=True)
class Tally:
    serving: int
    wanted: int
    held: int


@dataclass(frozen=True)
class FleetStatus:
    """The fields are the keys of `status --json`."""

    fleet: str
    services: Mapping[str, Tally]
    replicas: tuple[ReplicaRow, ...]
    holds: tuple[Hold, ...]
    lock: Holder | None
    problems: tuple[Problem, ...]


def fleet_status(fleet: Fleet, observed: Observed, receipts: Mapping[tuple[str, str], Receipt]) -> FleetStatus:
    rows = tuple(
        _row(existing, observed, receipts.get(existing.key)) for existing in (*observed.replicas, *observed.strays)
    )
    services = {name: _tally(fleet, name, observed) for name in (*fleet.services, *observed.by_service)}
    holder = next((survey.holder for survey in observed.surveys.values() if survey.holder), None)
    return FleetStatus(fleet.name, services, rows, observed.holds, holder, tuple(_problems(observed, services, rows)))


def last_word(row: ReplicaRow, age: str) -> str:
    """The one thing most worth knowing about a replica. `age` is that of its verdict."""
    if row.detail:
        return row.detail.splitlines()[0]
    words = []
    if (verdict := row.verdict) and verdict.release == row.release:
        outcome = f"passed {count(verdict.probes, 'probe')}" if verdict.passed else f"failed {verdict.failures[0]}"
        words.append(f"{outcome} {age} ago")
    if row.last_exit:
        words.append(f"last exit: {row.last_exit}")
    return " ".join("; ".join(words).split())


def _row(existing: ObservedReplica, observed: Observed, receipt: Receipt | None) -> ReplicaRow:
    status, replica, answers = existing.status, existing.replica, existing.host in observed.surveys
    detail = status.detail
    if existing.host not in observed.topology.gaudi:
        answers, detail = False, "its host has left the inventory"
    elif not answers:
        detail = "as the ledger last knew it"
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
        balancers={host: _view(existing, host, observed) for host in observed.topology.balancers},
        requests=status.streams if answers else None,
        restarts=status.restarts if answers else None,
        verdict=_verdict(receipt) if receipt else None,
        last_exit=status.cause or None,
    )


def _verdict(receipt: Receipt) -> LastVerdict:
    results = sorted(receipt.results, key=lambda result: not result.blocks)
    failures = tuple(str(result) for result in results if result.verdict is not Verdict.PASS)
    return LastVerdict(receipt.passed, receipt.finished, receipt.release, len(results), failures)


def _view(existing: ObservedReplica, balancer: str, observed: Observed) -> str:
    survey = observed.surveys.get(balancer)
    if survey is None or survey.balancer is None:
        return "unknown"
    status = survey.balancer.servers.get(server_name(Placed(existing.host, existing.address, existing.replica)))
    return "absent" if status is None else VIEWS.get(status.partition(" ")[0], "down")


def _tally(fleet: Fleet, service: str, observed: Observed) -> Tally:
    replicas = observed.by_service.get(service, [])
    return Tally(
        serving=sum(existing.serving for existing in replicas),
        wanted=fleet.services[service].replicas if service in fleet.services else 0,
        held=sum(existing.hold is not None for existing in replicas),
    )


def _problems(observed: Observed, services: Mapping[str, Tally], rows: tuple[ReplicaRow, ...]) -> Iterator[Problem]:
    inventory = observed.topology.name
    for host, why in observed.unreachable.items():
        if host not in observed.held_hosts:
            yield Problem(host, why, "mend it, or hold it" if host in observed.topology.gaudi else "mend it")
    for name, tally in services.items():
        if (out := tally.wanted - tally.serving - tally.held) > 0:
            placed = len(observed.by_service.get(name, ())) >= tally.wanted
            next_step = f"see `gaudi-fleet doctor {inventory}`" if placed else f"run `pyinfra {inventory} deploy.py`"
            yield Problem(name, f"lacks {count(out, 'replica')}", next_step)
    for host in observed.topology.balancers:
        balancer = observed.surveys[host].balancer if host in observed.surveys else None
        shunned = [row.name for row in rows if row.phase is Phase.SERVING and row.balancers[host] != "up"]
        if balancer and shunned and balancer.loaded is None:
            yield Problem(host, "HAProxy is not running", f"read `systemctl status {BALANCER_UNIT}` there")
        elif balancer and shunned:
            yield Problem(host, f"sends nothing to {', '.join(shunned)}", f"see `gaudi-fleet doctor {inventory}`")
