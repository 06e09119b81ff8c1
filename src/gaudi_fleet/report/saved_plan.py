"""Builds the contents of a saved plan (`gaudi-fleet plan --out`), and lists how a later plan differs from it.

A plan is reduced to named facts, such as the steps of a service or the work on a host, and only those are compared.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gaudi_fleet.agent.text import count
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.plan.proposal import Describer, Proposal
from gaudi_fleet.report import canary

FORMAT = 1
MOST_SHOWN, LONGEST_SHOWN = 12, 200  # differences, and characters of each value


@dataclass(frozen=True)
class SavedPlan:
    """The file that `plan --out` writes. It holds no secret, and nothing that is particular to one checkout."""

    format: int
    fleet: str
    facts: Mapping[str, str]  # Only these are compared.
    consent: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # The `--data` words that it was made with.
    without_secrets: bool = False
    text: tuple[str, ...] = ()  # The plan as it was shown, for a reviewer.


def facts(proposal: Proposal, describers: Sequence[Describer], agent: str, without_secrets: bool) -> dict[str, str]:
    """Return everything that decides what a deploy does, as text by subject: its work, and the settings behind it.

    `without_secrets` leaves out whatever depends on the value of a key or of the certificate.
    """
    found = {}
    for service in proposal.plan.services:
        found[f"the release of {service.name}"] = service.target.release.id if service.target else ""
        found[f"the steps of {service.name}"] = "; ".join(map(_step, service.steps))
        found[f"the canary of {service.name}"] = canary.in_plan(service.canary) if service.canary else ""
        if not without_secrets:
            found[f"the access to {service.name}"] = "; ".join(map(" ".join, service.access))
    for name, planned in proposal.references.items():  # `--data accept-drift` changes nothing else that is compared.
        found[f"the reason why the drift of {name} is only reported"] = planned.head.excuse
    work = replace(proposal, balancers=frozenset(), ledgers=frozenset()) if without_secrets else proposal
    for host in proposal.tasks:
        found[f"the work on {host}"] = "; ".join(task for describe in describers for task in describe(work, host))
    for host, table in proposal.firewalls.items():
        found[f"the firewall of {host}"] = json.dumps(table.admitted, sort_keys=True) if table else ""
    front, _, rest = proposal.balancing.partition("-")
    found |= _settings("", proposal.applied.fleet if proposal.applied else {})
    found["the hash of the balancers' servers and settings"] = rest
    found["the hash of the balancers' ports, keys and certificate"] = "" if without_secrets else front
    found["the version of gaudi-fleet's agent"] = agent
    return {subject: text for subject, text in found.items() if text}


def differences(saved: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    """Yield a line for each fact that differs. The fleet file's come first, since they are the usual cause."""
    subjects = [subject for subject in {**saved, **now} if saved.get(subject) != now.get(subject)]
    subjects.sort(key=lambda subject: subject.startswith("the "))
    for subject in subjects[:MOST_SHOWN]:
        before, after = _where_they_differ(saved.get(subject, "none"), now.get(subject, "none"))
        yield f"{subject}: the plan has [{before}], and now it is [{after}]"
    if subjects[MOST_SHOWN:]:
        yield f"and {count(len(subjects) - MOST_SHOWN, 'more difference')}"


def _step(step: ReplicaStep) -> str:
    sides = (
        f"{verb} {replica.name} ({replica.current.release} on modules {','.join(map(str, replica.current.modules))})"
        for verb, replica in (("from", step.old), ("to", step.new))
        if replica
    )
    return f"{step.kind.value} on {step.host} {' '.join(sides)}"


def _settings(name: str, value: object) -> dict[str, str]:
    """Flatten the fleet's snapshot, into subjects such as `services.gemma.replicas`."""
    if not isinstance(value, Mapping) or not value:
        return {name: json.dumps(value, sort_keys=True)}
    parts = (_settings(f"{name}.{key}" if name else key, item) for key, item in value.items())
    return {subject: text for part in parts for subject, text in part.items()}


def _where_they_differ(*texts: str) -> Iterator[str]:
    """Shorten long texts to the stretch in which they first differ."""
    same = next((at for at, (one, other) in enumerate(zip(*texts, strict=False)) if one != other), min(map(len, texts)))
    start = max(same - LONGEST_SHOWN // 2, 0)
    for text in texts:
        yield f"{'...' * bool(start)}{text[start : start + LONGEST_SHOWN]}{'...' * (len(text) > start + LONGEST_SHOWN)}"
