"""Formats the plan of a deploy: as the text that it prints first, and as the JSON of `gaudi-fleet plan --json`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.paths import engine_port
from gaudi_fleet.agent.text import count, duration
from gaudi_fleet.plan.model import CanaryPlan, ReplicaStep, ServicePlan
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.plan.schedule import REPLACES
from gaudi_fleet.report import canary


def lines(proposal: Proposal) -> Iterator[str]:
    """Yield each service with its changes and steps, then the work on hosts, then the notes."""
    services = proposal.plan.services
    width = max((len(service.name) for service in services), default=0) + 1
    for service in services:
        yield f"{service.name:{width}}  {headline(service)}"
        rows = [*(("note", note) for note in service.notes), *service.changes, *service.access]
        rows += [(step.kind.value, _describe_step(step)) for step in service.steps]
        if service.canary:
            rows.append(("canary", canary.in_plan(service.canary)))
            rows += [("later", _describe_step(step)) for step in service.canary.left_out]
        yield from (f"  {topic:6} {text}" for topic, text in rows)
    hosts_by_tasks: dict[tuple[str, ...], list[str]] = {}
    for host, tasks in proposal.tasks.items():
        hosts_by_tasks.setdefault(tasks, []).append(host)
    for tasks, hosts in hosts_by_tasks.items():
        yield f"{', '.join(hosts):{width}}  {'; '.join(tasks)}"
    yield from (f"note: {note}" for note in proposal.plan.notes)


def as_json(proposal: Proposal) -> dict[str, Any]:
    plan = proposal.plan
    return {
        "changes": bool(proposal.hosts),
        "services": {service.name: _service_json(service) for service in plan.services},
        "hosts": {host: list(tasks) for host, tasks in proposal.tasks.items()},
        "notes": list(plan.notes),
        "problems": [asdict(problem) for problem in plan.problems],
    }


def headline(service: ServicePlan) -> str:
    """Summarize a service's change: its images, its replicas, and how many keep serving during the rollout."""
    if service.reboots and not service.steps:
        return f"{count(service.reboots, 'replica')} out for reboots, never fewer than {service.lowest} serving"
    if service.canary and not service.steps:
        return "paused at its canary" if service.canary.mark.paused else "its canary has yet to bake"
    if not service.steps:
        return "replicas unchanged" if service.access or service.trial else "unchanged"
    if service.restarts:
        pace = f"{service.budget.max_unavailable} at a time, never fewer than {service.lowest} serving"
        return f"restarted   {count(len(service.steps), 'replica')}, {pace}"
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
    if service.canary and service.canary.left_out:
        parts.append("only as far as the canary")
    old = ", ".join(each for each in service.labels if each != label)
    return f"{f'{old} -> ' if old else ''}{label}   {', '.join(parts)}"


def _describe_step(step: ReplicaStep) -> str:
    modules = f"modules {','.join(map(str, step.new.current.modules))}" if step.new else ""
    modules += f" as {step.new.name}" if step.new and step.renames else ""
    how = {
        StepKind.ADD: f"on {modules}, port {engine_port(step.replica.slot)}",
        StepKind.SWAP: f"is not serving, and starts on {modules}"
        if step.repair
        else f"drains, and starts again on {modules}",
        StepKind.SURGE: f"drains once {step.new.name if step.new else ''} serves on {modules}",
        StepKind.REMOVE: "drains, and is removed",
        StepKind.RESUME: "is not serving: it is started if necessary, and probed",
        StepKind.RESTART: "is not serving, and starts again" if step.repair else "drains, and starts again",
    }[step.kind]
    how = f"drains, and starts on {modules} after the reboot" if step.with_driver else how
    after = f", after {' and '.join(sorted(step.after))}" if step.after else ""
    return f"{step.name} {how}{after}"


def _service_json(service: ServicePlan) -> dict[str, Any]:
    return {
        "image": service.target.assignment.label if service.target else None,
        "release": service.target.release.id if service.target else None,
        "replicas": service.budget.wanted,
        "lowest_serving": service.lowest,
        "estimate_seconds": service.estimate,
        "changes": [{"topic": topic, "text": text} for topic, text in (*service.changes, *service.access)],
        "notes": list(service.notes),
        "steps": list(map(_step_json, service.steps)),
        "canary": _canary_json(service.canary) if service.canary else None,
    }


def _canary_json(planned: CanaryPlan) -> dict[str, Any]:
    return {
        "host": planned.key.host,
        "replica": planned.key.name,
        "share": planned.mark.share,
        "bake_seconds": planned.bake.seconds if planned.bake else None,
        "pauses": planned.bake.pauses if planned.bake else planned.mark.paused,
        "later": list(map(_step_json, planned.left_out)),
    }


def _step_json(step: ReplicaStep) -> dict[str, Any]:
    return {
        "action": step.kind.value,
        "host": step.host,
        "stops": step.old.name if step.old and step.kind is not StepKind.RESUME else None,
        "starts": step.new.name if step.new else None,
        "modules": list((step.new or step.replica).current.modules),
        "port": engine_port((step.new or step.replica).slot),
        "after": sorted(step.after),
    }
