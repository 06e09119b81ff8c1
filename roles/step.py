"""Defines a step, one unit of a deploy: the hosts where it has work, its text in the plan, and its action."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.proposal import Describer, Proposal
from gaudi_fleet.run.state import Run

HostSelector = Callable[[Proposal], Collection[str]]
HostAction = Callable[[Run, str], None]
FleetAction = Callable[[Run], None]


@dataclass(frozen=True)
class Step(ABC):
    """The base class of `HostStep` and `FleetStep`.

    A run takes the lock only if the plan changes a replica or has a line for some host. So a step needs `describe`,
    unless it only ever has work together with another step.
    """

    title: str  # the name of its pyinfra operation, which no other step may share
    hosts: HostSelector  # the hosts on which it has work
    describe: Describer | None  # its part of a host's line in the plan
    in_rollback: bool  # whether `gaudi-fleet rollback` runs it too

    def has_work(self, run: Run, host: str) -> bool:
        return not run.aborted and host in self.hosts(run.proposal)

    @abstractmethod
    def run_on(self, run: Run, host: str) -> bool:
        """Do the step for one host, unless it is done already, and return whether it succeeded there."""

    @abstractmethod
    def run_everywhere(self, run: Run) -> None:
        """Do whatever is left of the step on all hosts, without pyinfra."""

    @contextlib.contextmanager
    def _aborting_on_bugs(self, run: Run, where: str) -> Iterator[None]:
        """Abort the run on an unexpected exception. pyinfra alone would show it and go on with the other hosts."""
        try:
            yield
        except Exception as error:
            run.abort([Problem(where, f"{self.title}: {error!r}")])
            raise


@dataclass(frozen=True)
class HostStep(Step):
    """A step that runs on all of its hosts in parallel. A host on which it fails is left out of later steps."""

    action: HostAction

    def run_on(self, run: Run, host: str) -> bool:
        if (self.title, host) in run.completed:
            return True
        if host in run.failed:
            return False
        run.display.heading(self.title)
        with self._aborting_on_bugs(run, host):
            try:
                self.action(run, host)
                run.completed.add((self.title, host))
            except FleetError as error:
                run.fail(error.problems, host)
        return host not in run.failed

    def run_everywhere(self, run: Run) -> None:
        self.run_among(run, self.hosts(run.proposal))

    def run_among(self, run: Run, hosts: Collection[str]) -> None:
        """Do the step, in parallel, on those of these hosts where it has work."""
        run.hosts.each([host for host in hosts if self.has_work(run, host)], lambda host: self.run_on(run, host))


@dataclass(frozen=True)
class FleetStep(Step):
    """A step that runs once for the whole fleet, and so can reach hosts outside `--limit`. An error aborts the run."""

    action: FleetAction

    def run_on(self, run: Run, host: str) -> bool:
        self.run_everywhere(run)
        return not run.aborted and host not in run.failed

    def run_everywhere(self, run: Run) -> None:
        # pyinfra calls this for every host at once. The first does the work, and the others wait for it.
        with run.mutexes[self.title]:
            if run.aborted or self.is_done(run) or not self.hosts(run.proposal):
                return
            run.display.heading(self.title)
            with self._aborting_on_bugs(run, run.topology.name):
                try:
                    self.action(run)
                    run.completed.add((self.title, None))
                except FleetError as error:
                    run.abort(error.problems)

    def is_done(self, run: Run) -> bool:
        return (self.title, None) in run.completed


def on_each_host(
    title: str, hosts: HostSelector, describe: Describer | None = None, in_rollback: bool = False
) -> Callable[[HostAction], HostStep]:
    """Declare the decorated function as a `HostStep`."""
    return lambda action: HostStep(title, hosts, describe, in_rollback, action)


def once(
    title: str, hosts: HostSelector, describe: Describer | None = None, in_rollback: bool = False
) -> Callable[[FleetAction], FleetStep]:
    """Declare the decorated function as a `FleetStep`."""
    return lambda action: FleetStep(title, hosts, describe, in_rollback, action)
