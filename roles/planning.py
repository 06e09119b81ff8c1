"""The start of a deploy under pyinfra: refuse what cannot be safe, read the fleet, and show the plan."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from gevent.lock import Semaphore
from pyinfra.context import inventory, state

from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.plan.model import Words
from gaudi_fleet.remote import pyinfra_setup
from gaudi_fleet.remote.hosts import Hosts, locked_by
from gaudi_fleet.remote.inventory import site_of
from gaudi_fleet.report.plan import lines
from gaudi_fleet.roles import role
from gaudi_fleet.roles.display import Display
from gaudi_fleet.roles.finishing import conclude
from gaudi_fleet.roles.run import Run

UNSAFE_FLAGS = {
    "serial": "--serial would roll one host before the next is staged, past the canary",
    "no_wait": "--no-wait would start the rollout before every host is staged, and exit 0 on a failure",
}

_turn = Semaphore()


def plan() -> None:
    with _turn:
        if role.deploying is None:
            try:
                role.deploying = _begin()
            except FleetError as error:
                pyinfra_setup.leave(error)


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


def _begin() -> Run:
    called = pyinfra_setup.required("the inventory")
    if unsafe := [Problem("pyinfra", why, "leave it out") for flag, why in UNSAFE_FLAGS.items() if called.flag(flag)]:
        raise InputError(unsafe)

    if called.fleet.missing_files:
        raise InputError(called.fleet.missing_files)

    site = site_of(called.fleet, inventory, called.flag("inventory"), state.limit_hosts)
    display = Display(stderr=called.flag("json_output"))
    run = Run(Hosts(called.fleet, inventory, site), display, "deploy", words_of(called.flag("data")))
    run.confirmed = not called.flag("yes")
    dry = called.flag("dry")
    run.look(wait=not dry)
    run.hosts.check_new_names(run.observed, run.proposal.plan)
    if not dry:
        refuse_if_locked(run)
    show(run)
    _read_secrets(run)
    called.context.call_on_close(lambda: _end(run))
    return run


def words_of(data: Iterable[str]) -> Words:
    """From `--data remove=a,b`. Not from pyinfra's parsed data, in which a name like 1.10 is a number."""
    pairs = [entry.partition("=")[::2] for entry in data]
    said = {
        word: frozenset(name for key, names in pairs if key == word for name in names.split(","))
        for word in ("remove", "insist", "forget", "reboot")
    }
    return Words(**said)


def _read_secrets(run: Run) -> None:
    """A missing one stops the run here, before anything has changed."""
    if run.proposal.images:
        _ = run.secrets.login
    if run.proposal.weights:
        _ = run.secrets.hub


def _end(run: Run) -> None:
    """pyinfra skips the last roles when no host is left, and knows nothing of hosts outside `--limit`."""
    conclude(run)
    if run.problems:
        sys.exit(1)
