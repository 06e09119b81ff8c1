"""The `driver` role: drains hosts, installs the pinned Gaudi driver and reboots them, in batches.

A batch has as many hosts as every service's `max_unavailable` allows.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NoReturn

import gevent.pool

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.host import cards, provision
from gaudi_fleet.agent.jobs import driver as host_driver
from gaudi_fleet.agent.model.cards import OPERATIONAL
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.rpc import job_runner
from gaudi_fleet.agent.text import count, duration
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import drivers
from gaudi_fleet.plan.checks.check import Fault
from gaudi_fleet.plan.drivers import DriverChange
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.plan.observed import ObservedReplica
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.remote.link import Lost
from gaudi_fleet.roles.step import once
from gaudi_fleet.run import trials
from gaudi_fleet.run.provision import apt_access, read_again
from gaudi_fleet.run.replicas import admit, carry_out, for_each, order_for, report
from gaudi_fleet.run.state import Run
from gaudi_fleet.spec.versions import gaudi_release

ANOTHER_FAILED = Fault("another host has failed", "")


def _describe(proposal: Proposal, host: str) -> Iterator[str]:
    if change := proposal.setup.drivers.get(host):
        drain = f"drain {', '.join(change.drains)}, " if change.drains else ""
        yield f"{drain}install the driver {change.release}{f' over {change.old}' if change.old else ''} and REBOOT"


@once("Change drivers", lambda proposal: proposal.setup.drivers, _describe)
def change_drivers(run: Run) -> None:
    """Change drivers in batches, and stop at the first failure.

    Hosts go one at a time until the replicas of one have passed their probes on the new driver. A host that has not got
    its driver is failed, because the rollout was planned for the new one.
    """
    swaps = run.proposal.plan.driver_swaps
    for step in (step for step in swaps if step.service in trials.not_passed(run)):
        run.fail([Problem(step.host, f"the driver stays as it is: {step.service} has failed its trial")], step.host)
    waiting = [host for host in run.proposal.setup.drivers if host not in run.failed]
    errors: dict[str, FleetError] = {}
    proven = False  # True once a host has changed its driver and its replicas have passed their probes again.
    while waiting and not errors:
        run.refresh()
        if not (batch := drivers.next_batch(run.fleet, run.observed, waiting, proven, swaps)):
            break
        proven |= any(existing.host in batch and existing.gate_open for existing in run.observed.replicas)
        waiting = [host for host in waiting if host not in batch]
        _, errors = run.hosts.each(batch, partial(_change, run))
    for host, error in errors.items():
        run.fail(error.problems, host)
    for host in waiting:
        faults = [ANOTHER_FAILED] if errors else drivers.obstacles(run.fleet, run.observed, [host])
        run.fail((Problem(host, f"the driver stays as it is: {each.what}", each.next_step) for each in faults), host)


def _change(run: Run, host: str) -> None:
    """Change one host's driver, and wait until the replicas that were serving on it are serving again."""
    change, boot = run.proposal.setup.drivers[host], run.hosts[host].call(provision.boot_id)
    serving = [existing for existing in run.observed.replicas if existing.host == host and existing.gate_open]
    swaps = [step for step in run.proposal.plan.driver_swaps if step.host == host]
    try:
        _install(run, host, change, swaps)
    except Lost:
        pass  # The host goes on by itself, and may be rebooting already.
    except FleetError as error:
        run.fail(error.problems, host)
        _serve_on_old_driver(run, host, serving)
    if problem := _await_reboot(run, host, boot):
        run.fail((problem,), host)
        run.hosts.lock_again(host, run.owner, run.command)
        _serve_on_old_driver(run, host, serving)
    _rejoin(run, host)
    loaded = run.observed.surveys[host].cards.driver
    if gaudi_release(loaded) != gaudi_release(change.release):
        raise FleetError(Problem(host, f"it has loaded the driver {loaded}, not {change.release}", "see `dkms status`"))
    _bring_back(run, host, [each for each in serving if each.replica.name not in change.unsuited], swaps)
    again = f", and {', '.join(each.replica.name for each in serving)} probed and serving again" if serving else ""
    run.display.say(f"{host}  driver {change.release}{again}", "green")


def _install(run: Run, host: str, change: DriverChange, swaps: Sequence[ReplicaStep]) -> None:
    """Have the host drain its replicas, install the driver and begin to reboot."""
    orders = tuple(order_for(run, step, run.proposal.plan.retires(step)) for step in swaps)
    arguments = change.packages, apt_access(run, change.release), orders
    with run.display.progress(host) as watch:
        if cut := run.hosts[host].job(paths.DRIVER_JOB, watch, host_driver.install_and_reboot, *arguments):
            run.warn(f"{host}: {count(cut, 'stream')} cut at the drain_timeout")


def _serve_on_old_driver(run: Run, host: str, serving: Sequence[ObservedReplica]) -> NoReturn:
    """After a failed installation, put the drained replicas back into service, and fail the host."""
    _admit_all(run, serving)
    raise FleetError(Problem(host, "not rebooted, and serving as before", "repair the driver before any reboot"))


def _await_reboot(run: Run, host: str, boot: str) -> Problem | None:
    """Wait until the host has booted anew. If the installation failed while we were out of contact, return why."""
    link, timers, failure = run.hosts[host], run.fleet.timers, ""

    def ended() -> bool:
        nonlocal failure
        try:
            if link.lost:
                link.reconnect()
            if link.call(provision.boot_id) != boot:
                return link.call(host_driver.has_booted)
            if job := link.call(job_runner.read).get(paths.DRIVER_JOB):
                failure = job.error
            return bool(failure)
        except Lost:
            return False

    if not _wait(run, host, "rebooting", ended, timers.reboot_timeout):
        what = f"it is not back after the reboot_timeout of {duration(timers.reboot_timeout)}"
        raise FleetError(Problem(host, what, "look at its console; its replicas start when it does"))
    return Problem(host, failure) if failure else None


def _rejoin(run: Run, host: str) -> None:
    """Lock a rebooted host again, wait for its cards, and repeat the host checks, which name any card that is late."""
    link, timers = run.hosts[host], run.fleet.timers

    def cards_ready() -> bool:
        found = link.call(cards.survey)
        return sum(card.status == OPERATIONAL and card.verbs for card in found.cards) == len(found.on_bus)

    run.hosts.lock_again(host, run.owner, run.command)
    _wait(run, host, "waiting for its cards", cards_ready, timers.card_timeout)
    read_again(run, host)


def _wait(run: Run, host: str, phase: str, condition: Callable[[], bool], seconds: float) -> bool:
    """Poll until the condition holds or the time is up, and return whether it holds."""
    deadline = time.monotonic() + seconds
    with run.display.progress(host) as watch:
        while not (met := condition()) and time.monotonic() < deadline:
            watch(JobState(paths.DRIVER_JOB, phase, timeout=seconds))
            time.sleep(1)
    return met


def _bring_back(run: Run, host: str, unchanged: Sequence[ObservedReplica], swaps: Sequence[ReplicaStep]) -> None:
    """After the reboot, wait for the replicas that the host is moving to a new release, and then for the others."""
    results = gevent.pool.Group().map(lambda step: carry_out(run, step, run.proposal.plan.retires(step)), swaps)
    run.driver_swaps += results
    for result in results:
        report(run, result)
    _admit_all(run, unchanged)
    if not all(result.succeeded for result in results):
        what = "it has the new driver, but not all the new releases"
        raise FleetError(Problem(host, what, "name another image, or the old one with the old driver, and deploy"))


def _admit_all(run: Run, replicas: Sequence[ObservedReplica]) -> None:
    if problems := for_each(run, replicas, partial(admit, run, next_step="to go back, pin the old release and deploy")):
        raise FleetError(problems)
