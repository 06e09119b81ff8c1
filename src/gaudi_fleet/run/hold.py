"""Carries out `hold` and `unhold`: takes replicas out of traffic and deploys, and puts them back once probed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gaudi_fleet.agent.jobs.hold import await_drained, put
from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.plan import holds
from gaudi_fleet.plan.host_files import missing_holds
from gaudi_fleet.plan.observed import ObservedReplica
from gaudi_fleet.run import balancers, ledger, planning
from gaudi_fleet.run.agent import put_agent
from gaudi_fleet.run.replicas import admit, for_each
from gaudi_fleet.run.state import Run


def hold(run: Run, name: str, reason: str) -> None:
    """Hold the host or replica of this name, and wait until its requests in flight have ended."""
    _lock_and_read(run)
    new = Hold(*holds.find(run.observed, name), reason, run.owner, time.time())
    covered = holds.covered(run.observed, new)
    holds.check_floor(run.fleet, run.observed, new)
    run.changes.append(f"{name}: held ({reason})")
    others = [old for old in run.observed.holds if (old.host, old.replica) != (new.host, new.replica)]
    _write_holds(run, new.host, [*others, new])
    if new.host in run.observed.surveys:
        run.fail(for_each(run, covered, partial(_drain, run)))
    else:
        balancers.configure(run, pending=())
        run.display.say(f"{new.host} cannot be reached: the ledger has the hold, and the balancers leave it out")
    _finish(run, f"{name} is held")


def unhold(run: Run, name: str) -> None:
    """End the hold on the host or replica of this name, and wait until its replicas are serving again."""
    _lock_and_read(run)
    where = holds.find(run.observed, name)
    old = next((each for each in run.observed.holds if (each.host, each.replica) == where), None)
    if old is None:
        host_held = where[0] in run.observed.held_hosts
        raise InputError(
            Problem(name, "has no hold of its own", f"its host has: unhold {where[0]}" if host_held else "")
        )
    if old.host in run.observed.unreachable:
        raise FleetError(Problem(old.host, run.observed.unreachable[old.host], "it stays held until it can be probed"))
    run.changes.append(f"{name}: no longer held")
    _write_holds(run, old.host, [each for each in run.observed.holds if each != old])
    if any(not balancers.knows(run, existing) for existing in holds.covered(run.observed, old)):
        balancers.configure(run, pending=())
    released = [existing for existing in holds.covered(run.observed, old) if existing.hold is None]
    run.fail(for_each(run, released, partial(_readmit, run)))
    _finish(run, f"{name} is no longer held")


def _lock_and_read(run: Run) -> None:
    run.hosts.lock(run.owner, run.command)
    planning.read_fleet(run, wait=True)
    # A host that was away when it was held must get its holds before a balancer lists it or a hold is lifted.
    for host, missed in missing_holds(run.observed).items():
        run.hosts[host].call(put, missed)


def _write_holds(run: Run, host: str, wanted: Sequence[Hold]) -> None:
    """Write the fleet's holds to the ledger, and this host's own holds to the host if it answers."""
    surveys, own = dict(run.observed.surveys), tuple(each for each in wanted if each.host == host)
    if host in surveys:
        put_agent(run, host)
        run.hosts[host].call(put, own)
        surveys[host] = replace(surveys[host], holds=own)
    elif not any(each in surveys for each in run.topology.state_hosts):
        raise FleetError(Problem(host, "neither it nor any state host answers, so there is nowhere to write the hold"))
    run.update(replace(run.observed, surveys=surveys, remembered=replace(run.observed.ledger, holds=tuple(wanted))))
    ledger.write(run, "unfinished")


def _drain(run: Run, existing: ObservedReplica) -> None:
    name, subject = existing.replica.name, str(existing.key)
    with run.display.progress(existing.host, name) as watch:
        left = run.hosts[existing.host].job(f"drain-{name}", watch, await_drained, name)
    if left:
        raise FleetError(Problem(subject, f"is held, but has {count(left, 'stream')} left after the drain_timeout"))
    run.display.say(f"{subject}  drained", "green")


def _readmit(run: Run, existing: ObservedReplica) -> None:
    admit(run, existing)
    run.display.say(f"{existing.key}  probed again, and serving {existing.replica.current.label}", "green")


def _finish(run: Run, result: str) -> None:
    ledger.write(run, "failed" if run.problems else "done")
    run.display.say(result)
