"""Prepares one replica of a fleet for `gaudi-fleet qualify`: cordons it, and runs the checks from its own host.

The cordon is called a hold. It keeps the replica out of traffic and out of deploys.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from gaudi_fleet.agent.host import cards
from gaudi_fleet.agent.probes import load, stress
from gaudi_fleet.agent.probes.stress.outcome import Outcome
from gaudi_fleet.agent.queries import doctor, history, probe
from gaudi_fleet.bench.replica import Connect, held, interruptibly
from gaudi_fleet.qualify import host
from gaudi_fleet.qualify.model import Candidate, Check
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.doctor import examine
from gaudi_fleet.run.state import Run, RunKind

READING_SECONDS, CHECK_SECONDS = 120, 2 * 3600  # Each request of a check has a deadline of its own too.


@contextlib.contextmanager
def held_candidate(connect: Connect, name: str) -> Iterator[Candidate]:
    """Take the replica out of traffic, and yield it as the engine under test.

    Use this inside `interrupts.deferred`. The replica returns to traffic afterwards, unless somebody else holds it.
    """
    with held(connect, name, RunKind.QUALIFY) as found:
        replica, call = found.existing.replica, found.call
        slot, suite = replica.slot, replica.current.suite
        examination, before = call(READING_SECONDS, doctor.examine), call(READING_SECONDS, history.read, name)

        def run_doctor() -> Outcome:
            with connect() as hosts:
                run = Run(hosts, Display(stderr=True), RunKind.DOCTOR)
                # A suspect host is often held, and its faults must fail the check, not just warn.
                results = interruptibly(lambda: examine(run, holds_excuse=False))
            return host.doctor(found.existing.host, found.survey.cards, results)

        host_checks: dict[str, Check] = {
            "cards": lambda: host.cards(replica, call(READING_SECONDS, cards.survey), examination.users),
            "doctor": run_doctor,
            "stability": lambda: host.stability(before, call(READING_SECONDS, history.read, name)),
            "starts": lambda: host.starts(call(READING_SECONDS, history.read, name)),
        }
        yield Candidate(
            found.target,
            suite,
            host.versions(replica, found.survey, examination.kernel.release),
            probe=lambda chosen: call(CHECK_SECONDS, probe.run, slot, chosen, False),
            stress=lambda check, seconds: call(CHECK_SECONDS, stress.on_replica, slot, suite.subject, check, seconds),
            send=lambda wanted: call(CHECK_SECONDS, load.on_replica, slot, wanted),
            host_checks=host_checks,
        )
