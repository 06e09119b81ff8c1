"""Runs one round of `gaudi-fleet heal`: cordons lost hosts, replaces their replicas, and readmits hosts that return.

A round may be interrupted at any moment. The next one finds all that it needs on the hosts and in the ledger (the
deployment record).
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.absence import Absence, HostLiveness, OutageStage
from gaudi_fleet.agent.model.applied import Blueprint
from gaudi_fleet.agent.model.ledger import UNFINISHED
from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.agent.queries import host_liveness
from gaudi_fleet.agent.text import duration
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import holds, lost_hosts, preflight, substitutes
from gaudi_fleet.plan.host_files import missing_holds
from gaudi_fleet.plan.lost_hosts import Decision
from gaudi_fleet.plan.model import Plan
from gaudi_fleet.plan.observed import NOT_LISTED
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.remote import zipapp
from gaudi_fleet.report import rollout
from gaudi_fleet.report.heal import history_line
from gaudi_fleet.run import balancers, ledger, planning
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.hold import change_holds, deliver
from gaudi_fleet.run.replicas import carry_out
from gaudi_fleet.run.state import Run

LISTEN_SECONDS = 2  # How long a balancer waits for the gates of a silent host.


class HealRound:
    """One round of `heal`, on a run that has just read the replicas' state. It takes the lock only if it has work."""

    def __init__(self, run: Run, after: float, steps: Sequence[Callable[[Run], None]]) -> None:
        """`steps` are those of a deploy between its lock and its finish."""
        self.run, self.after, self._steps = run, after, steps
        self.decision = Decision(run.observed.ledger.absences)
        self.obstacles: dict[str, Sequence[Problem]] = {}  # what blocks due work, by host; "" keys the plan's
        self._blueprints: dict[str, Blueprint] = {}
        self._avoid: set[str] = set()  # the hosts on which something has failed in this round
        self._tried: set[tuple[str, str]] = set()  # the kind and name of each step that it has begun
        self._locked: list[str] = []  # the state hosts whose lock it has

    def carry_out(self) -> None:
        run, applied = self.run, self.run.observed.ledger.applied
        if any(survey.holder for survey in run.observed.surveys.values()) or not self._has_work():
            return
        run.hosts.lock(run.owner, run.command, gives_way=True)
        self._locked = [host for host in run.topology.state_hosts if not run.hosts[host].lost]
        self._read()
        # After a deploy that has slipped in, `run.fleet` is outdated.
        if run.observed.ledger.applied != applied or self._decide().refusal:
            return
        self._remember(self.decision.absences)
        try:
            self._act()
        except FleetError as error:
            run.problems += error.problems
        if not self._lost_locks():
            self._finish()

    def _has_work(self) -> bool:
        run, decision = self.run, self._decide()
        if decision.refusal:
            return False
        if decision.hold or decision.absences != run.observed.ledger.absences:
            return True
        if not self._due() or (not decision.release and substitutes.is_at_rest(run.fleet, run.observed)):
            return False
        run.update(run.hosts.observe())
        proposal = self._propose()
        if proposal.plan.steps or proposal.balancers or proposal.holds:
            return True
        # A round that was cut off may have reloaded the balancers, and not lived to record that.
        return proposal.balancing != run.observed.ledger.balancing or bool(self._fit_to_return() or self._over())

    def _act(self) -> None:
        run = self.run
        # A host that was away when it was held must learn of that before a balancer lists it again.
        for host, missed in missing_holds(run.observed).items():
            deliver(run, host, missed)
        for host in self.decision.hold:
            self._hold(host, f"not heard from for {duration(time.time() - self.decision.absences[host].since)}")
        if self.decision.hold:  # A long download may come next, and these hosts do not know that they are held.
            run.excluded = set(substitutes.untouchable_balancers(run.observed))
            balancers.configure(run, pending=())
        released = self._fit_to_return()
        for host in released:
            self._release(host)
        while self._due() and self._take_steps():
            for host in filter(self._has_failed_its_probes, released):
                self._hold(host, "it answers again, but its replicas failed their probes")

    def _finish(self) -> None:
        run = self.run
        known = run.observed.ledger.absences
        if run.problems:
            self._remember({**known, **{each.host: replace(each, failed=time.time()) for each in self._due()}})
        elif self._due():
            over = self._over()
            self._remember({host: absence for host, absence in known.items() if host not in over})
        if run.changes:
            ledger.write(run, "failed" if run.problems else "done")

    # These methods read the fleet and decide.

    def _read(self) -> None:
        planning.read_fleet(self.run, wait=True)
        if lost := self._lost_locks():
            raise FleetError(Problem(", ".join(lost), "heal has lost the lock, and stops here"))

    def _lost_locks(self) -> list[str]:
        return [host for host in self._locked if self.run.hosts[host].lost]

    def _decide(self) -> Decision:
        self.decision = lost_hosts.decide(self.run.observed, self._read_liveness(), time.time(), self.after)
        return self.decision

    def _read_liveness(self) -> dict[str, HostLiveness]:
        """Ask the balancers about the hosts that do not answer us."""
        run, observed = self.run, self.run.observed
        silent = observed.unreachable.keys() - observed.held_hosts
        # We have not asked a host that the inventory lacks, so only a balancer's word can count against it.
        found = {host: HostLiveness(heard=True) for host in silent if observed.unreachable[host] == NOT_LISTED}
        replicas = tuple(each for each in observed.ledger.placed if each.host in silent)
        asked = [host for host in run.topology.balancers if host in observed.surveys and replicas]
        said, errors = run.hosts.each(
            asked, lambda host: run.hosts[host].call(host_liveness.read, replicas, LISTEN_SECONDS)
        )
        if errors and not said:
            raise FleetError(problem for error in errors.values() for problem in error.problems)
        return found | lost_hosts.merge_liveness(said.values())

    def _due(self) -> list[Absence]:
        """Return the absences that may need work now. One whose work has failed is left out until its back-off ends."""
        return [each for each in lost_hosts.under_way(self.run.observed) if each.rests_until(self.after) <= time.time()]

    def _fit_to_return(self) -> list[str]:
        """Return the hosts that have answered for long enough, and pass the checks of a deploy."""
        run, due = self.run, {absence.host for absence in self._due()}
        ready = [host for host in self.decision.release if host in due and host in run.observed.surveys]
        for host in ready:
            faults = preflight.check_provisioned(run.fleet, run.observed, host, Plan(()))
            self.obstacles[host] = [replace(fault, what=f"stays held: {fault.what}") for fault in faults]
        return [host for host in ready if not self.obstacles[host]]

    def _has_failed_its_probes(self, host: str) -> bool:
        observed = self.run.observed
        own = [each for each in observed.replicas if each.host == host and each.hold is None]
        return host in self._avoid and bool(own) and not any(each.gate_open for each in own)

    def _over(self) -> list[str]:
        run = self.run
        return [each.host for each in self._due() if substitutes.is_over(run.fleet, run.observed, each)]

    def _propose(self) -> Proposal:
        run = self.run
        self._read_blueprints()
        plan = substitutes.plan(run.fleet, run.observed, self._blueprints, self._avoid, self._tried)
        proposal = substitutes.propose(run.fleet, run.observed, plan, run.secrets.credentials, zipapp.build().name)
        self.obstacles[""] = proposal.plan.problems
        return proposal

    def _read_blueprints(self) -> None:
        run = self.run
        wanted = (substitutes.running(run.observed, name) for name in substitutes.missing(run.fleet, run.observed))
        for release in {assignment.release for assignment in wanted if assignment}:
            if release not in self._blueprints and (blueprint := ledger.read_blueprint(run, release)):
                self._blueprints[release] = blueprint

    # These methods change the fleet.

    def _hold(self, host: str, reason: str) -> None:
        run = self.run
        new = Hold(host, None, reason, f"heal ({run.owner})", time.time(), by_heal=True)
        self._announce(f"{host}: held ({reason})")
        change_holds(run, host, made=[holds.new_hold(run.observed, new)])
        self._remember({**run.observed.ledger.absences, host: lost_hosts.held(run.observed, host, time.time())})

    def _release(self, host: str) -> None:
        """End `heal`'s hold on a host, so that its replicas are probed again. Obsolete replicas are removed first."""
        run = self.run
        put_agent(run, host)
        for step in substitutes.outdated(run.fleet, run.observed, host):
            self._announce(f"{step.name}: remove, since a later deploy made it obsolete")
            if not (result := carry_out(run, step)).succeeded:
                raise FleetError(rollout.failure(result, run.topology.name))
        self._read()
        self._announce(f"{host}: no longer held")
        change_holds(run, host, ended=lost_hosts.own_holds(run.observed, host))
        known = run.observed.ledger.absences
        self._remember({**known, host: Absence(host, OutageStage.RETURNING, time.time(), known[host].replicas)})

    def _take_steps(self) -> bool:
        """Plan from a new reading, and run a deploy's steps on that plan. Return whether to plan again."""
        run = self.run
        self._read()
        run.proposal = self._propose()
        run.balancing = run.proposal.balancing
        run.completed, run.failed, run.excluded = set(), set(), set(substitutes.untouchable_balancers(run.observed))
        if steps := run.proposal.plan.steps:
            self._tried |= {(step.kind.value, step.name) for step in steps}
            for step in steps:
                self._announce(history_line(step))
            ledger.write(run, UNFINISHED, steps)
        elif run.proposal.balancers and not run.changes:
            self._announce(f"{', '.join(sorted(run.proposal.balancers))}: reload HAProxy")
        for run_step in self._steps:
            run_step(run)
        self._avoid |= run.failed
        run.refresh()
        return bool(steps) and not run.aborted

    def _remember(self, known: Mapping[str, Absence]) -> None:
        stored = self.run.observed.ledger
        if known != stored.absences or self.run.balancing not in ("", stored.balancing):
            ledger.write_absences(self.run, known)

    def _announce(self, change: str) -> None:
        self.run.changes.append(change)
        self.run.display.say(change)
