"""Carries out `gaudi-fleet hold` and `unhold`, which cordon and drain a host or a replica, and uncordon it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gaudi_fleet.agent.jobs.hold import await_balancers_leave, put, requests_in_flight
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.model.ledger import UNFINISHED
from gaudi_fleet.agent.model.replica import Hold, Holds
from gaudi_fleet.agent.model.traffic import Route
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.plan import holds
from gaudi_fleet.plan.host_files import missing_holds
from gaudi_fleet.plan.merge import merge_holds
from gaudi_fleet.plan.observed import ObservedReplica
from gaudi_fleet.run import balancer_hold, balancers, ledger, planning
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.replicas import admit, for_each
from gaudi_fleet.run.state import Run


def hold(run: Run, name: str, reason: str) -> None:
    """Hold the host or replica of this name, and wait until its requests in flight have ended."""
    lock_and_read(run)
    new = holds.new_hold(run.observed, Hold(*holds.find(run.observed, name), reason, run.owner, time.time()))
    covered = holds.covered(run.observed, new)
    holds.check_floor(run.fleet, run.observed, new)
    run.changes.append(f"{name}: held ({reason})")
    change_holds(run, new.host, made=[new], ended=_holds_on(run, new.host, new.replica))
    if survey := run.observed.surveys.get(new.host):
        if covered and not survey.holds_survive_reboot:
            _leave_out(run, new, f"{name} may lose its hold in a reboot")
        run.fail(for_each(run, covered, partial(_drain, run)))
        if new.replica is None:
            balancer_hold.drain(run, new.host)
    elif new.host not in run.topology.gaudi and not covered:
        run.display.say(f"{new.host} cannot be reached: the ledger has the hold, and it learns of it at the next run")
    else:
        _leave_out(run, new, f"{new.host} cannot be reached")
    _finish(run, f"{name} is held")


def unhold(run: Run, name: str) -> None:
    """End the hold on the host or replica of this name, and wait until its replicas are serving again."""
    lock_and_read(run)
    where = holds.find(run.observed, name)
    if not (ending := _holds_on(run, *where)):
        host_held = where[0] in run.observed.held_hosts
        raise InputError(
            Problem(name, "has no hold of its own", f"its host has: unhold {where[0]}" if host_held else "")
        )
    old = ending[0]
    if old.host in run.observed.unreachable:
        raise FleetError(Problem(old.host, run.observed.unreachable[old.host], "it stays held until it can be probed"))
    holds.check_return(run.observed, old.host)
    run.changes.append(f"{name}: no longer held")
    change_holds(run, old.host, ended=ending)
    if any(not balancers.knows(run, existing) for existing in holds.covered(run.observed, old)):
        balancers.configure(run, pending=())
    released = [existing for existing in holds.covered(run.observed, old) if existing.hold is None]
    run.fail(for_each(run, released, partial(_readmit, run)))
    if name in run.topology.balancers and name not in run.observed.running_balancers:
        run.warn(f"HAProxy is not running on {name}; a deploy starts it")
    _finish(run, f"{name} is no longer held")


def lock_and_read(run: Run) -> None:
    """Take the lock, read the fleet and deliver missed holds. Commands that show no plan first begin with this."""
    run.hosts.lock(run.owner, run.command)
    planning.read_fleet(run, wait=True)
    # A host that was away when it was held must get its holds before a balancer lists it or a hold is lifted.
    for host, missed in missing_holds(run.observed).items():
        deliver(run, host, missed)


def _leave_out(run: Run, new: Hold, why: str) -> None:
    """Remove the held replicas from the balancers, since their host may not enforce the hold, and report the result."""
    balancers.configure(run, pending=())
    routes = (each for existing in holds.covered(run.observed, new) for each in existing.routes.items())
    listing = sorted({balancer for balancer, route in routes if route is not Route.ABSENT})
    if listing or not run.topology.balancers:
        who = ", ".join(listing) or "your own balancer"
        run.warn(f"{why}: the ledger has the hold, but {who} may still send it requests")
    else:
        run.display.say(f"{why}: the ledger has the hold, and the balancers leave it out")


def deliver(run: Run, host: str, own: Holds) -> None:
    """Give a host its holds. If it cannot keep them through a reboot, the balancers are to leave its replicas out."""
    why = "it could store them only in memory"
    try:
        _put(run, host, own)
    except FleetError as error:
        if not run.topology.balancers:
            raise
        why = error.problems[0].what
        run.update_survey(host, replace(run.observed.surveys[host], holds_survive_reboot=False))
    if not run.observed.surveys[host].holds_survive_reboot:
        instead = "after a reboot, balancers enforce them" if run.topology.balancers else "deploy before it reboots"
        run.warn(f"{host} cannot keep its holds ({why}); {instead}")


def _put(run: Run, host: str, own: Holds) -> None:
    lasts = run.hosts[host].call(put, own)
    run.update_survey(
        host, replace(run.observed.surveys[host], holds=own.holds, ended_holds=own.ended, holds_survive_reboot=lasts)
    )


def _holds_on(run: Run, host: str, replica: str | None) -> list[Hold]:
    return [each for each in run.observed.holds if (each.host, each.replica) == (host, replica)]


def change_holds(run: Run, host: str, made: Sequence[Hold] = (), ended: Sequence[Hold] = ()) -> None:
    """Make and end holds of one host: on the host itself if it answers, and then in the ledger."""
    change = Holds(tuple(made), tuple(each.ended(time.time()) for each in ended))
    wanted, surveys = merge_holds((run.observed.hold_record, change)), run.observed.surveys
    if host in surveys and made:
        deliver(run, host, wanted.of_host(host))
    elif host in surveys:
        put_agent(run, host)  # Probing a replica again is a job, which needs the agent on disk.
        _put(run, host, wanted.of_host(host))
    elif not any(each in surveys for each in run.topology.state_hosts):
        raise FleetError(Problem(host, "neither it nor any state host answers, so there is nowhere to write the hold"))
    remembered = replace(run.observed.ledger, holds=wanted.holds, ended_holds=wanted.ended)
    run.update(replace(run.observed, remembered=remembered))
    ledger.write(run, UNFINISHED)


def _drain(run: Run, existing: ObservedReplica) -> None:
    replica, subject, link = existing.replica, str(existing.key), run.hosts[existing.host]

    def progress(left: int) -> JobState:
        detail = f"{count(left, 'stream')} left"
        return JobState("", "draining", detail, replica=replica.name, timeout=replica.drain_timeout)

    with run.display.progress(existing.host, replica.name) as watch:
        watch(progress(link.call(requests_in_flight, replica.name)))
        leaving = replica.timers.gate_expiry + replica.timers.reaction_time
        link.within(leaving + run.fleet.timers.ssh_timeout).call(await_balancers_leave, replica.name)
        deadline = time.monotonic() + replica.drain_timeout
        while (left := link.call(requests_in_flight, replica.name)) and time.monotonic() < deadline:
            watch(progress(left))
            time.sleep(0.1)
    if left:
        raise FleetError(Problem(subject, f"is held, but has {count(left, 'stream')} left after the drain_timeout"))
    run.display.say(f"{subject}  drained", "green")


def _readmit(run: Run, existing: ObservedReplica) -> None:
    admit(run, existing)
    run.display.say(f"{existing.key}  probed again, and serving {existing.replica.current.label}", "green")


def _finish(run: Run, result: str) -> None:
    ledger.write(run, "failed" if run.problems else "done")
    run.display.say(result)
