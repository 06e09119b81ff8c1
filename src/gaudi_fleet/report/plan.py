"""A proposal, for people and for programs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.paths import LOGROTATE, NEEDRESTART, UNITS, engine_port
from gaudi_fleet.agent.text import count, duration
from gaudi_fleet.plan.model import ReplicaStep, ServicePlan
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.plan.schedule import REPLACES

SETTINGS = {str(LOGROTATE): "set up log rotation", str(NEEDRESTART): "keep needrestart from our units"}


def lines(proposal: Proposal) -> Iterator[str]:
    services = proposal.plan.services
    width = max((len(service.name) for service in services), default=0) + 2
    for service in services:
        yield f"{service.name:{width}} {headline(service)}"
        rows = [*(("note", note) for note in service.notes), *service.changes]
        rows += [(step.kind.value, _step(step)) for step in service.steps]
        yield from (f"  {topic:6} {text}" for topic, text in rows)
    yield from (f"{host:{width}} {'; '.join(found)}" for host, found in host_changes(proposal).items())
    yield from (f"note: {note}" for note in proposal.plan.notes)


def as_json(proposal: Proposal) -> dict[str, Any]:
    plan = proposal.plan
    return {
        "changes": bool(proposal.hosts),
        "services": {service.name: _service_json(service) for service in plan.services},
        "hosts": host_changes(proposal),
        "notes": list(plan.notes),
        "problems": [asdict(problem) for problem in plan.problems],
    }


def headline(service: ServicePlan) -> str:
    if not service.steps:
        return "unchanged"
    if service.target is None:
        return f"removed   {count(len(service.steps), 'replica')}"
    label, wanted = service.target.assignment.label, service.budget.wanted
    parts = [
        count(wanted, "replica")
        if service.replicas in (0, wanted)
        else f"{service.replicas} -> {count(wanted, 'replica')}"
    ]
    if any(step.kind in REPLACES for step in service.steps):
        parts.append(f"{service.budget.max_unavailable} at a time")
    if service.replicas:
        parts.append(f"never fewer than {service.lowest} serving")
    if service.estimate is not None:
        parts.append(f"about {duration(service.estimate)} of starts")
    old = ", ".join(each for each in service.labels if each != label)
    return f"{f'{old} -> ' if old else ''}{label}   {', '.join(parts)}"


def _step(step: ReplicaStep) -> str:
    modules = f"modules {','.join(map(str, step.new.current.modules))}" if step.new else ""
    how = {
        StepKind.ADD: f"on {modules}, port {engine_port(step.replica.slot)}",
        StepKind.SWAP: f"is out already, and starts on {modules}"
        if step.repair
        else f"drains, and starts again on {modules}",
        StepKind.SURGE: f"drains once {step.new.name if step.new else ''} serves on {modules}",
        StepKind.REMOVE: "drains and goes",
        StepKind.RESUME: "is not serving: it is started if need be, and probed",
    }[step.kind]
    return f"{step.name} {how}{f', after {_names(step.after)}' if step.after else ''}"


def _names(steps: frozenset[str]) -> str:
    return " and ".join(sorted(steps))


def host_changes(proposal: Proposal) -> dict[str, list[str]]:
    def of(host: str) -> Iterator[str]:
        yield from _provisioning(proposal, host)
        yield from dict.fromkeys(f"pull {target.assignment.label}" for target in proposal.images.get(host, ()))
        yield from dict.fromkeys(f"fetch {target.release.model}" for target in proposal.weights.get(host, ()))
        if units := proposal.units.get(host):
            if units.agent:
                yield "install the agent"
            if units.files:
                yield f"write {', '.join(str(Path(file.path).relative_to(UNITS)) for file in units.files)}"
            if units.records:
                yield f"new settings for {', '.join(replica.name for replica in units.records)}, with no restart"
        if host in proposal.holds:
            yield "write its holds"
        if host in proposal.balancers:
            yield "reload HAProxy"
        if host in proposal.ledgers:
            yield "write the ledger"

    return {host: found for host in sorted(proposal.hosts) if (found := list(of(host)))}


def _provisioning(proposal: Proposal, host: str) -> Iterator[str]:
    if needs := proposal.setup.needs.get(host):
        if needs.packages:
            yield f"install {', '.join(needs.packages)}"
        if needs.docker:
            yield "have Docker run with the habana runtime"
    if settings := proposal.settings.get(host):
        yield from (SETTINGS[file.path] for file in settings.files if file.path in SETTINGS)
        if settings.hugepages is not None:
            yield f"keep at least {settings.hugepages} hugepages" if settings.hugepages else "drop the hugepages floor"
    if change := proposal.setup.drivers.get(host):
        drain = f"drain {', '.join(change.drains)}, " if change.drains else ""
        yield f"{drain}install the driver {change.release}{f' over {change.old}' if change.old else ''} and REBOOT"
    if table := proposal.firewalls.get(host):
        yield f"limit engine and gate ports to {', '.join(table.admitted)}"
    elif host in proposal.firewalls:
        yield "remove the firewall"


def _service_json(service: ServicePlan) -> dict[str, Any]:
    return {
        "image": service.target.assignment.label if service.target else None,
        "release": service.target.release.id if service.target else None,
        "replicas": service.budget.wanted,
        "lowest_serving": service.lowest,
        "estimate_seconds": service.estimate,
        "changes": [{"topic": topic, "text": text} for topic, text in service.changes],
        "notes": list(service.notes),
        "steps": [
            {
                "action": step.kind.value,
                "host": step.host,
                "stops": step.old.name if step.old and step.kind is not StepKind.RESUME else None,
                "starts": step.new.name if step.new else None,
                "modules": list((step.new or step.replica).current.modules),
                "port": engine_port((step.new or step.replica).slot),
                "after": sorted(step.after),
            }
            for step in service.steps
        ],
    }
