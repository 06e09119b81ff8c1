"""Carries out `gaudi-fleet uninstall`, which removes gaudi-fleet's replicas, units and downloads from one host.

The host's copy of the ledger (the deployment record) and its usage counts are saved elsewhere before any of its files
is deleted. Every part can be repeated, so a run that was cut off is finished by the next.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from gaudi_fleet.agent import paths, store
from gaudi_fleet.agent.host import balancer_hold, firewall, prune, usage
from gaudi_fleet.agent.host import uninstall as host_uninstall
from gaudi_fleet.agent.model.ledger import UNFINISHED, Ledger
from gaudi_fleet.agent.model.prune import Artifact, ArtifactKind
from gaudi_fleet.agent.model.replica import Holds
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.model.usage import HostUsage
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import uninstall as rules
from gaudi_fleet.plan.merge import merge_holds
from gaudi_fleet.plan.model import Consent, ReplicaStep
from gaudi_fleet.plan.prune import is_shared
from gaudi_fleet.run import ledger, planning
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.hold import lock_and_read
from gaudi_fleet.run.prune import REMOVAL_TIMEOUT, described
from gaudi_fleet.run.replicas import carry_out
from gaudi_fleet.run.state import Run

THE_REST = "our units, firewall, settings, logs and state"


@dataclass
class Uninstalled:
    """What was done to a host, in lines for people."""

    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # where its ledger and its usage counts are now
    left: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LastRecords:
    """The ledger and usage counts of a fleet's last host, which are saved to a file for the operator."""

    fleet: str
    ledger: Ledger
    usage: HostUsage


class Uninstallation:
    """The removal of the host that is the run's subject."""

    def __init__(self, run: Run) -> None:
        self.run, self.host, self.result = run, run.subject, Uninstalled()
        rules.check_name(run.topology, self.host)
        self._link, self._weights = run.hosts[self.host], run.fleet.weights.path

    def preview(self) -> None:
        """Make the checks, and list what would go."""
        planning.read_fleet(self.run, wait=False)
        self._check()
        replicas = [f"replica {step.replica.name}" for step in self._removals()]
        self.result.removed = [*replicas, *map(described, self._downloads()), THE_REST]

    def carry_out(self) -> None:
        run = self.run
        planning.read_fleet(run, wait=False)  # This leaves no trace on hosts that are bare, and the lock would.
        self._leave_out([host for host in rules.bare_hosts(run.observed) if host != self.host])
        lock_and_read(run)
        self._check()
        rest = rules.without(run.observed, [self.host])
        if rest.unreachable and not rest.surveys:
            what = "no other host answers, to take over its ledger and usage counts"
            next_step = f"repair {', '.join(rest.unreachable)}, or take what is gone out of the inventory"
            raise FleetError(Problem(self.host, what, next_step))

        run.changes.append(f"{self.host}: uninstalled")
        self._remove_replicas()
        keeper = self._hand_over_ledger()
        try:
            self._link.call(host_uninstall.remove_units)
            self._link.call(firewall.remove)
            self._hand_over_usage(keeper)
            self._remove_downloads()
            self._link.within(REMOVAL_TIMEOUT).call(host_uninstall.remove_files, self._weights)
            self._note_removed(THE_REST)
            self.result.left = list(self._link.call(host_uninstall.leftovers, self._weights))
        except FleetError as error:
            run.fail(error.problems)
        if keeper:
            ledger.write(run, "failed" if run.problems else "done")

    def _check(self) -> None:
        rules.refuse_if_in_use(self.run.observed, self.host)
        if balancer := self.run.observed.running_balancers.get(self.host):
            ports = tuple(port for port in balancer.ports if port != paths.EXPORTER_PORT)
            serves = any(existing.gate_open for existing in self.run.observed.replicas)
            if serves and (clients := self._link.call(balancer_hold.clients, ports)):
                what = f"is held, but clients still have {count(len(clients), 'connection')} to it"
                raise FleetError(Problem(self.host, what, "send them elsewhere, and run this again"))

    def _removals(self) -> list[ReplicaStep]:
        held = self.run.observed.surveys[self.host].replicas
        return [ReplicaStep(StepKind.REMOVE, self.host, status.replica, None) for status in held]

    def _remove_replicas(self) -> None:
        if steps := self._removals():
            put_agent(self.run, self.host)
        for step in steps:
            if error := carry_out(self.run, step).error:
                raise FleetError(Problem(step.name, error, "run this again"))
            self._note_removed(f"replica {step.replica.name}")

    def _hand_over_ledger(self) -> str | None:
        """Write the ledger without this host and its holds. Return a host that stores it, or None if none is left."""
        run, holds = self.run, self.run.observed.hold_record
        ends = tuple(hold.ended(time.time()) for hold in holds.of_host(self.host).holds)
        holds = merge_holds((holds, Holds(ended=ends)))
        self._leave_out([self.host])
        known = replace(run.observed.ledger, holds=holds.holds, ended_holds=holds.ended)
        run.update(replace(run.observed, remembered=known))
        if not run.observed.surveys:
            return None
        run.consent = Consent(forget=frozenset([self.host]))
        run.applied = known.applied and rules.applied_without(known.applied, self.host, run.topology.state_hosts)
        ledger.write(run, UNFINISHED)
        keepers = [host for host, survey in run.observed.surveys.items() if survey.ledger == run.observed.remembered]
        if not keepers:
            raise FleetError(Problem(self.host, "no other host could store the ledger", "repair one, and try again"))
        self.result.kept.append(f"the ledger, on {', '.join(keepers)}")
        return keepers[0]

    def _hand_over_usage(self, keeper: str | None) -> None:
        run = self.run
        counts = self._link.within(REMOVAL_TIMEOUT).call(usage.export)
        if keeper and counts.services:
            run.hosts[keeper].within(REMOVAL_TIMEOUT).call(usage.adopt, self.host, counts)
            self.result.kept.append(f"its usage counts, on {keeper}")
        elif not keeper and (counts.services or run.observed.ledger.serial):
            path = Path(f"{run.fleet.name}-records-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.json").absolute()
            try:
                store.save(path, LastRecords(run.fleet.name, run.observed.ledger, counts))
            except OSError as error:
                what = f"cannot be written ({error.strerror}), and {self.host} has the fleet's last records"
                raise FleetError(Problem(str(path), what, "run this again in a folder that you may write to")) from None
            self.result.kept.append(f"the ledger and the usage counts, in {path}, since this was the last host")
        if aside := self._link.call(usage.discard, keep_files=bool(counts.damage)):
            run.warn(f"{'; '.join(counts.damage)}, so the files of the usage counts stay, in {aside}")

    def _downloads(self) -> list[Artifact]:
        """Return the images and weights that are this host's alone."""
        found = self._link.call(prune.read, self._weights)
        kinds = (ArtifactKind.WEIGHTS, ArtifactKind.IMAGE)
        return [item for item in found if item.kind in kinds and not is_shared(item, self.run.fleet)]

    def _remove_downloads(self) -> None:
        for item in self._downloads():
            self._link.within(REMOVAL_TIMEOUT).call(prune.remove, item)
            self._note_removed(described(item))

    def _note_removed(self, what: str) -> None:
        self.result.removed.append(what)
        self.run.display.say(f"{self.host}  removed {what}")

    def _leave_out(self, hosts: list[str]) -> None:
        self.run.update(rules.without(self.run.observed, hosts))
        self.run.hosts.topology = self.run.observed.topology
