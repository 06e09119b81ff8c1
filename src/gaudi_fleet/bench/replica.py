"""Benchmarks one replica of a fleet: cordons it, sends the load from its own host, and then uncordons it.

The cordon is called a hold. It keeps the replica out of traffic and out of deploys.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import gevent

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.probes import load
from gaudi_fleet.agent.rpc.calls import Query
from gaudi_fleet.bench import interrupts
from gaudi_fleet.bench.model import BenchTarget
from gaudi_fleet.bench.sweep import Send
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.remote.hosts import Hosts
from gaudi_fleet.remote.link import Link
from gaudi_fleet.run import hold, planning
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.state import Run, RunKind

P = ParamSpec("P")
R = TypeVar("R")
Connect = Callable[[], AbstractContextManager[Hosts]]

LOCK_TIMEOUT, LOCK_RETRY = 3600, 2
ROUND_MARGIN = 120  # extra seconds for a round, to build its prompts and connect


@dataclass(frozen=True)
class HeldReplica:
    """A replica that is out of traffic, with the facts gathered from its host and a connection to that host."""

    existing: ObservedReplica
    survey: Survey
    link: Link

    @property
    def target(self) -> BenchTarget:
        current = self.existing.replica.current
        subject = current.suite.subject
        return BenchTarget(str(self.existing.key), subject.model, subject.context, current.release, current.label)

    def call(self, timeout: float, query: Query[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run a query on the host, and abandon it when a deferred signal arrives."""
        return interruptibly(lambda: self.link.within(timeout).call(query, *args, **kwargs))


@contextlib.contextmanager
def held_replica(connect: Connect, name: str, timeout: float) -> Iterator[tuple[BenchTarget, Send]]:
    """Hold the replica, and yield its description and a function that sends it a round."""
    with held(connect, name, RunKind.BENCH) as found:
        slot = found.existing.replica.slot
        yield found.target, lambda asked: found.call(timeout + ROUND_MARGIN, load.on_replica, slot, asked)


@contextlib.contextmanager
def held(connect: Connect, name: str, kind: RunKind) -> Iterator[HeldReplica]:
    """Take the replica out of traffic for the command that `kind` names, and return it to traffic afterwards.

    Use this inside `interrupts.deferred`. If the replica is held already, that hold is used and left in place.
    """
    display, reason = Display(stderr=True), f"gaudi-fleet {kind.value}, process {os.getpid()}"
    with contextlib.ExitStack() as cleanup, connect() as hosts:
        observed = interruptibly(hosts.observe)
        existing = _find(observed, name, kind)
        if existing.hold:
            display.say(f"{name} is held already ({existing.hold.owner}: {existing.hold.reason}), and will stay so")
        else:
            cleanup.callback(_unhold, connect, display, name, reason, hosts.topology.name, kind)
            run = Run(hosts, display, kind, name)
            interruptibly(lambda: hold.hold(run, name, reason))
            if run.problems:
                raise FleetError(Problem(name, "was not measured, since it could not be taken out of traffic"))
        hosts.close()  # This frees the lock. The hold is enough to keep deploys off the replica.
        with hosts.second_link(existing.host) as link:
            yield HeldReplica(existing, observed.surveys[existing.host], link)


def _find(observed: Observed, name: str, kind: RunKind) -> ObservedReplica:
    known = {existing.replica.name: existing for existing in observed.replicas}
    if name not in known:
        raise InputError(Problem(name, "is not a replica", suggest(name, known, "see `gaudi-fleet status`")))
    existing = known[name]
    if kind is RunKind.BENCH and not existing.replica.current.suite.subject.generates:
        raise InputError(Problem(name, "serves embeddings or scores, and bench measures only models that generate"))
    if existing.status.phase not in (Phase.SERVING, Phase.HELD):
        raise FleetError(Problem(name, f"is {existing.status.phase.value}, and cannot be measured", "choose another"))
    return existing


def _unhold(connect: Connect, display: Display, name: str, reason: str, inventory: str, kind: RunKind) -> None:
    """End our hold. This connects and reads the fleet again, since hours may have passed."""
    next_step = f"if it is still held: gaudi-fleet unhold {inventory} {name}"
    try:
        with connect() as hosts:
            run = Run(hosts, display, RunKind.UNHOLD, f"{name}, after {kind.value}")
            if _wait_for_lock(run, name, reason):
                _say_or_fall_silent(display, f"letting {name} back")
                hold.unhold(run, name)
    except FleetError as error:
        raise FleetError([*error.problems, Problem(name, "was not let back", next_step)]) from None
    if run.problems:
        raise FleetError(Problem(name, "is no longer held, but letting it back met the problems above"))


def _wait_for_lock(run: Run, name: str, reason: str) -> bool:
    """Wait until no other run has the fleet's lock, for at most LOCK_TIMEOUT seconds.

    Return False if our hold was never made or somebody has ended it.
    """
    deadline, announced = time.monotonic() + LOCK_TIMEOUT, False
    while True:
        planning.read_fleet(run, wait=False)
        if not run.observed.surveys:
            raise FleetError(Problem(run.topology.name, "no host answers"))
        if not any((hold.replica, hold.reason) == (name, reason) for hold in run.observed.holds):
            return False
        if not planning.lock_holders(run) or time.monotonic() > deadline:
            return True
        if not announced:
            interrupts.discard()
            _say_or_fall_silent(run.display, f"waiting for the fleet's lock, to let {name} back; Ctrl-C leaves it held")
            announced = True
        interruptibly(lambda: time.sleep(LOCK_RETRY))


def _say_or_fall_silent(display: Display, text: str) -> None:
    """Print the text, or send stderr to /dev/null from here on if it cannot be written.

    A hang-up takes the terminal away, and Ctrl-C ends a `tee` too. Neither must keep the replica held.
    """
    try:
        display.say(text)
    except OSError:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


def interruptibly(work: Callable[[], R]) -> R:
    """Run the work in a greenlet, and abandon it when a deferred signal arrives."""

    def attempt() -> R | FleetError:
        try:
            return work()
        except FleetError as error:  # gevent would print it with a traceback
            return error

    task = gevent.spawn(attempt)
    try:
        while not task.ready():
            interrupts.check()
            task.join(0.1)
    finally:
        task.kill()
    outcome: R | FleetError = task.get()
    if isinstance(outcome, FleetError):
        raise outcome
    return outcome
