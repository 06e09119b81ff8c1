"""How a step of a run becomes a pyinfra operation.

Every host emits every role, which keeps pyinfra's order ours. A role yields a command only where it has work, which
keeps pyinfra's tables true.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass, field

from gevent.lock import Semaphore
from pyinfra.api.command import FunctionCommand
from pyinfra.api.host import Host
from pyinfra.api.operation import operation
from pyinfra.api.state import State
from pyinfra.context import host, state

from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.remote.pyinfra_setup import leave
from gaudi_fleet.run.state import Run

Involved = Callable[[Run], Collection[str]]

deploying: Run | None = None  # deploy.py runs once for each host, and they all share this


class Role(ABC):
    name: str
    involved: Involved

    def __call__(self) -> None:
        if deploying is None:
            leave(InputError(Problem("deploy.py", "roles.plan() has not been called", "call it before any other role")))
        _operation(role=self, run=deploying, name=self.name, _retries=0)

    def has_work(self, run: Run, name: str) -> bool:
        return not run.aborted and name in self.involved(run)

    @abstractmethod
    def work(self, run: Run, name: str) -> bool:
        """Returns whether the host is still well."""

    @abstractmethod
    def everywhere(self, run: Run) -> None:
        """The whole role, for a command of ours that runs with no pyinfra around it."""


@dataclass
class HostRole(Role):
    """Done on each host, all at once. A host that fails is left as it is from there on."""

    name: str
    involved: Involved
    action: Callable[[Run, str], None]

    def work(self, run: Run, name: str) -> bool:
        try:
            self.action(run, name)
        except FleetError as error:
            run.fail(error.problems, name)
        finally:
            run.display.done(name)
        return name not in run.failed

    def everywhere(self, run: Run) -> None:
        names = [name for name in self.involved(run) if name not in run.failed and not run.aborted]
        run.hosts.each(names, lambda name: self.work(run, name))


@dataclass
class FleetRole(Role):
    """Done once, by whichever host gets there first: it reaches hosts that have failed, or are outside `--limit`."""

    name: str
    involved: Involved
    action: Callable[[Run], None]
    _done_for: Run | None = None
    _turn: Semaphore = field(default_factory=Semaphore)

    def has_work(self, run: Run, name: str) -> bool:
        involved = () if run.aborted else self.involved(run)
        return name in involved or bool(involved and not any(each.name in involved for each in state.active_hosts))

    def work(self, run: Run, name: str) -> bool:
        self.everywhere(run)
        return not run.aborted and name not in run.failed

    def everywhere(self, run: Run) -> None:
        with self._turn:
            if self._done_for is not run and not run.aborted and self.involved(run):
                self._done_for = run
                try:
                    self.action(run)
                except FleetError as error:
                    run.aborted = True
                    run.fail(error.problems)


def on_each_host(name: str, involved: Involved) -> Callable[[Callable[[Run, str], None]], HostRole]:
    return lambda action: HostRole(name, involved, action)


def once(name: str, involved: Involved) -> Callable[[Callable[[Run], None]], FleetRole]:
    return lambda action: FleetRole(name, involved, action)


@operation()
def _operation(role: Role, run: Run) -> Generator[FunctionCommand, None, None]:
    if role.has_work(run, host.name):
        yield FunctionCommand(_work, (role, run), {})


def _work(state: State, host: Host, role: Role, run: Run) -> bool:
    """pyinfra heeds the result only of a callback whose parameters have these two names."""
    try:
        return role.work(run, host.name)
    except Exception as error:  # a fault of ours: pyinfra shows it, and would then go on with the other hosts
        run.aborted = True
        run.fail([Problem(host.name, f"{role.name}: {error!r}")], host.name)
        raise
