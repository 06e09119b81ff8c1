"""Reads the fleet, plans a run, and shows the plan."""

from __future__ import annotations

from collections.abc import Iterable

from gaudi_fleet.plan.model import Consent
from gaudi_fleet.remote.hosts import locked_by
from gaudi_fleet.report.plan import lines
from gaudi_fleet.run.state import Run


def show(run: Run) -> None:
    if run.holders() or run.swaps():
        run.display.say("note: another run is under way, so this plan will not last")
    for line in lines(run.proposal):
        run.display.say(line)
    if not run.proposal.hosts:
        run.display.say("Nothing can be done." if run.proposal.plan.problems else "Nothing to do.")
    run.fail(run.proposal.plan.problems)


def refuse_if_locked(run: Run) -> None:
    for host, survey in run.observed.surveys.items():
        if survey.holder:
            raise locked_by(host, survey.holder)


def words_of(data: Iterable[str]) -> Consent:
    """From `--data remove=a,b`. Not from pyinfra's parsed data, in which a name like 1.10 is a number."""
    pairs = [entry.partition("=")[::2] for entry in data]
    said = {
        word: frozenset(name for key, names in pairs if key == word for name in names.split(","))
        for word in ("remove", "insist", "forget", "reboot")
    }
    return Consent(**said)
