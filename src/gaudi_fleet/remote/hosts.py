"""Gathers facts from all the hosts of an inventory and takes their deploy locks, even outside pyinfra's `--limit`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import gevent
from gevent.pool import Pool
from pyinfra.api.inventory import Inventory

from gaudi_fleet.agent.host import haproxy, network
from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.job import Holder
from gaudi_fleet.agent.model.replica import Receipt
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.queries import replicas, status, survey
from gaudi_fleet.agent.queries.status import HostStatus
from gaudi_fleet.agent.rpc import lock, server
from gaudi_fleet.agent.text import moment
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.plan import firewall
from gaudi_fleet.plan.inventory_checks import check_names, with_known_aliases
from gaudi_fleet.plan.model import Plan
from gaudi_fleet.plan.observed import Observed, ReplicaKey, Topology
from gaudi_fleet.remote.link import Link, StateTooNew
from gaudi_fleet.spec.model import Fleet

R = TypeVar("R")
Receipts = Mapping[ReplicaKey, Receipt]

STATUS_WAIT_SECONDS = 4


class Hosts:
    """The links to all hosts of a fleet. `hosts[name]` is the link to one."""

    def __init__(self, fleet: Fleet, inventory: Inventory, topology: Topology) -> None:
        self.fleet, self.topology = fleet, topology
        self._links = {name: Link(inventory.get_host(name), fleet.timers.ssh_timeout) for name in topology.hosts}
        self._heartbeats: list[gevent.Greenlet[..., None]] = []

    def __getitem__(self, name: str) -> Link:
        return self._links[name]

    def each(
        self, names: Iterable[str], work: Callable[[str], R], parallel: int = 100
    ) -> tuple[dict[str, R], dict[str, FleetError]]:
        """Run `work` for each name in parallel. Return the results by name, and the errors of those that failed."""

        def attempt(name: str) -> R | FleetError:
            try:
                return work(name)
            except FleetError as error:
                return error

        names = list(names)
        outcomes = dict(zip(names, Pool(parallel).map(attempt, names), strict=True))
        errors = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, FleetError)}
        return {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, FleetError)}, errors

    @contextlib.contextmanager
    def second_link(self, name: str) -> Iterator[Link]:
        """Open a second channel to a host, for a slow query that must not hold up other calls.

        sshd allows ten channels on a connection.
        """
        link = Link(self[name].host, self.fleet.timers.ssh_timeout)
        try:
            yield link
        finally:
            link.close()

    def observe(self) -> Observed:
        """Gather each host's facts in one call. Fail if any belongs to another fleet or has newer state."""
        self._resolve_aliases()
        surveys, errors = self.each(self.topology.hosts, self.survey)
        if too_new := [error for error in errors.values() if isinstance(error, StateTooNew)]:
            raise FleetError(problem for error in too_new for problem in error.problems)
        owners = {name: found.fleet for name, found in surveys.items()}
        if other_fleets := {name: fleet for name, fleet in owners.items() if fleet not in (None, self.fleet.name)}:
            raise InputError(
                Problem(name, f"belongs to the fleet {other}, not to {self.fleet.name}", "a host serves one fleet")
                for name, other in other_fleets.items()
            )
        return self._settled(Observed(self.topology, surveys, _reasons(errors)))

    def status(self, wait: int = STATUS_WAIT_SECONDS) -> tuple[Observed, Receipts]:
        """Read the quick part of every host's survey, without waiting out the timeout of a host that is down.

        The remaining hosts count as unreachable once no host has answered for `wait` seconds. A fixed deadline would
        have to allow for the largest fleet, the slowest bastion and a password prompt.
        """
        statuses: dict[str, HostStatus] = {}
        unreachable: dict[str, str] = {}

        def ask(host: str) -> None:
            try:
                found = self[host].call(status.read, host in self.topology.balancers)
            except FleetError as error:
                unreachable[host] = error.problems[0].what
                return
            if found.survey.fleet in (None, self.fleet.name):
                statuses[host] = found
            else:
                unreachable[host] = f"belongs to the fleet {found.survey.fleet}, not to {self.fleet.name}"

        waiting = {gevent.spawn(ask, host): host for host in self.topology.hosts}
        while waiting and (done := gevent.wait(list(waiting), wait if statuses else None, count=1)):
            del waiting[done[0]]
            done[0].get()
        gevent.killall(list(waiting))
        for host in waiting.values():
            unreachable[host] = self[host].lost = f"cannot be reached (no answer {wait} s after the others)"
        self._resolve_aliases()  # This comes last, so that it does not wait for a balancer that is down.

        surveys = {host: statuses[host].survey for host in self.topology.hosts if host in statuses}
        receipts = {
            ReplicaKey(host, name): each for host, found in statuses.items() for name, each in found.receipts.items()
        }
        return Observed(self.topology, surveys, dict(sorted(unreachable.items()))), receipts

    def _resolve_aliases(self) -> None:
        """Ask the balancers which of ssh_config's host aliases they can resolve. Without aliases, nothing is asked."""
        if self.topology.aliases and (found := self._look_up(self.topology.aliases.values())):
            self.topology = with_known_aliases(self.topology, set.intersection(*map(set, found.values())))

    def check_new_names(self, observed: Observed, plan: Plan) -> None:
        """Check that the balancers can resolve each host that is to get its first replica, before any download."""
        with_replicas = {existing.host for existing in (*observed.replicas, *observed.departed)}
        if new := {step.host for step in plan.steps} - with_replicas:
            found = self._look_up(self.topology.addresses[host] for host in self.topology.gaudi)
            check_names(self.topology, found, new)

    def survey(self, name: str) -> Survey:
        return self[name].call(
            survey.survey,
            is_gaudi=name in self.topology.gaudi,
            is_balancer=name in self.topology.balancers,
            weights_path=self.fleet.weights.path,
            peers=firewall.peers(self.fleet, self.topology, name),
            pins_drivers=bool(self.fleet.provision.drivers),
        )

    def refresh(self, before: Observed) -> Observed:
        """Return the same observations with the replicas' status, and the balancers' view of them, read again."""
        return self._settled(self._read_again(before))

    def lock(self, owner: str, command: str, gives_way: bool = False) -> None:
        """Take the lock on every host that answers, so that two runs conflict if they can reach any host in common."""
        me = Holder(owner, command, time.time(), self.fleet.timers.lock_timeout, gives_way)
        first = self.topology.hosts[: max(len(self.topology.state_hosts), 1)]
        # The state hosts are locked one by one, so that exactly one of two operators goes on.
        for names in (*([name] for name in first), self.topology.hosts[len(first) :]):
            holders, _ = self.each(names, lambda name: self._lock(self[name], me))
            for name, holder in holders.items():
                if holder is not None:
                    raise locked_by(name, holder)

    def lock_again(self, name: str, owner: str, command: str) -> None:
        """Take a host's lock again after its reboot."""
        if holder := self._lock(self[name], Holder(owner, command, time.time(), self.fleet.timers.lock_timeout)):
            raise locked_by(name, holder)

    def close(self) -> None:
        gevent.killall(self._heartbeats)
        self.each(self._links, lambda name: self[name].close())

    def _read_again(self, before: Observed) -> Observed:
        def read(name: str) -> Survey:
            balancer = self[name].call(haproxy.survey) if name in self.topology.balancers else None
            return replace(before.surveys[name], replicas=self[name].call(replicas.read), balancer=balancer)

        surveys, errors = self.each(before.surveys, read)
        unreachable = {**before.unreachable, **_reasons(errors)}
        return Observed(self.topology, surveys, unreachable, before.ledger, before.renamed)

    def _settled(self, observed: Observed) -> Observed:
        """Wait for the balancers to notice the gates' health changes, so that a slow one is not taken to be cut off."""
        timers = self.fleet.timers
        deadline = time.monotonic() + 2 * timers.reaction_time
        while not observed.settled and time.monotonic() < deadline:
            gevent.sleep(timers.check_interval / 2)
            observed = self._read_again(observed)
        return observed

    def _look_up(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return the IPv4 addresses of these names on each balancer that answers."""
        asked = tuple(names)
        return self.each(self.topology.balancers, lambda host: self[host].call(network.look_up, asked))[0]

    def _lock(self, link: Link, me: Holder) -> Holder | None:
        """Take one host's lock and keep it alive, or return whoever holds it."""
        if (holder := link.call(lock.take, me)) is None:
            self._heartbeats.append(gevent.spawn(_send_heartbeats, link, me.timeout / 4))
            link.call(swap.forget_abandoned)
        return holder


def locked_by(host: str, holder: Holder) -> FleetError:
    """Return the error for a lock that another run holds."""
    what = f"the fleet is locked by {holder.owner} ({holder.command}) since {moment(holder.since)}"
    return FleetError(
        Problem(host, what, f"wait for that run; a dead one's lock frees itself within {holder.timeout:g} s")
    )


def _send_heartbeats(link: Link, interval: float) -> None:
    while link.lost is None:
        time.sleep(interval)
        with contextlib.suppress(FleetError):
            link.call(server.heartbeat)


def _reasons(errors: dict[str, FleetError]) -> dict[str, str]:
    return {name: error.problems[0].what for name, error in errors.items()}
