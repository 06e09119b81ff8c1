"""Compares a canary replica with the old ones while both serve (the bake), then promotes, pauses or rejects it."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

import gevent

from gaudi_fleet.agent.host import systemd
from gaudi_fleet.agent.model.activity import Latency
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.model.ledger import UNFINISHED
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.queries import activity
from gaudi_fleet.agent.text import duration
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan import after_bake, canaries
from gaudi_fleet.plan.bake import INTERVALS, LOST, BakeConclusion, BakeVerdict, Evidence
from gaudi_fleet.plan.model import Bake, ReplicaStep
from gaudi_fleet.plan.observed import Observed, ReplicaKey
from gaudi_fleet.plan.schedule import BakeResult, StepResult
from gaudi_fleet.remote import zipapp
from gaudi_fleet.report import canary as wording
from gaudi_fleet.run import balancers, ledger
from gaudi_fleet.run.state import Run

SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 5  # between two readings, in seconds


def watch(run: Run, bake: Bake) -> BakeConclusion:
    """Read the balancers' and the engines' counters until they give a finding. Nothing is changed."""
    if not bake.seconds:
        return BakeConclusion(BakeVerdict.NO_WORSE, "it had no bake")
    evidence, observed, began = Evidence(bake), run.observed, time.monotonic()
    pause = min(max(bake.seconds / INTERVALS, SHORTEST_PAUSE), LONGEST_PAUSE)
    with run.display.progress(*bake.canary) as show:
        while True:
            observed = run.hosts.refresh(observed)
            tokens = _read_tokens(run, observed, bake.service)
            if finding := evidence.judge(elapsed := time.monotonic() - began, observed, tokens):
                return finding
            phase = f"baking for {duration(bake.seconds)}" if elapsed < bake.seconds else "baking longer, no verdict"
            show(JobState(bake.name, phase, evidence.figures))
            gevent.sleep(pause - elapsed % pause)


def conclude(run: Run, bake: Bake, finding: BakeConclusion) -> BakeResult:
    """Report a bake's finding, and promote the canary, pause it, or return the step that rolls it back."""
    run.refresh()
    if canaries.readable(bake.canary, run.observed) is None:
        finding = LOST
    summary = wording.summary(finding)
    run.changes.append(f"{bake.service}: its canary {bake.canary.name} {summary}")
    if problems := list(wording.problems(bake, finding, run.topology.name)):
        run.fail(problems)
    else:
        run.display.say(f"{bake.canary}  {summary}", "green" if finding.verdict is BakeVerdict.NO_WORSE else "yellow")
    for gap in finding.gaps:
        run.warn(f"{bake.canary}: {gap}")

    kept = "; ".join((summary, *finding.gaps))
    result, records = after_bake.decide(bake, finding.verdict, kept, run.observed, run.proposal.plan.steps)
    for key, record in records.items():
        try:
            run.hosts[key.host].call(systemd.converge, zipapp.build().name, (), (record,))
        except FleetError as error:
            run.fail(error.problems, key.host)
            return BakeResult(bake)
    return result


def is_gone(result: StepResult) -> bool:
    """Whether a step has removed or replaced a canary, or failed to start one. The balancers then need an update."""
    loser = result.step.old if result.succeeded else result.step.new
    return bool(loser and loser.current.canary) and result.step.kind is not StepKind.RESTART


def publish(run: Run, pending: Sequence[ReplicaStep]) -> None:
    """Write the canaries' state to the balancers and the ledger now, in case the controller dies during the run."""
    run.refresh()
    balancers.configure(run, pending)
    ledger.note_applied(run)
    ledger.write(run, UNFINISHED, pending)


def _read_tokens(run: Run, observed: Observed, service: str) -> Mapping[ReplicaKey, Latency]:
    """Read the token counters of the engines whose gates are open, which leaves out the probes of a starting engine."""
    slots: dict[str, dict[str, int]] = {}
    for each in observed.by_service.get(service, ()):
        if each.gate_open:
            slots.setdefault(each.host, {})[each.replica.name] = each.replica.slot
    found, _ = run.hosts.each(slots, lambda host: run.hosts[host].call(activity.each_token, slots[host]))
    return {ReplicaKey(host, name): latency for host, engines in found.items() for name, latency in engines.items()}
