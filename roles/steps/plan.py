"""The start of a deploy under pyinfra: refuse what cannot be safe, read the fleet, and show the plan."""

from __future__ import annotations

import sys

from gevent.lock import Semaphore
from pyinfra.context import inventory, state

from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.remote import pyinfra_setup
from gaudi_fleet.remote.hosts import Hosts
from gaudi_fleet.remote.inventory import topology_of
from gaudi_fleet.roles import adapter
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.finish import conclude
from gaudi_fleet.run.planning import refuse_if_locked, show, words_of
from gaudi_fleet.run.state import Run

UNSAFE_FLAGS = {
    "serial": "--serial would roll one host before the next is staged, past the canary",
    "no_wait": "--no-wait would start the rollout before every host is staged, and exit 0 on a failure",
}

_turn = Semaphore()


def plan() -> None:
    with _turn:
        if adapter.deploying is None:
            try:
                adapter.deploying = _begin()
            except FleetError as error:
                pyinfra_setup.leave(error)


def _begin() -> Run:
    called = pyinfra_setup.required("the inventory")
    if unsafe := [Problem("pyinfra", why, "leave it out") for flag, why in UNSAFE_FLAGS.items() if called.flag(flag)]:
        raise InputError(unsafe)

    if called.fleet.missing_files:
        raise InputError(called.fleet.missing_files)

    topology = topology_of(called.fleet, inventory, called.flag("inventory"), state.limit_hosts)
    display = Display(stderr=called.flag("json_output"))
    run = Run(Hosts(called.fleet, inventory, topology), display, "deploy", words_of(called.flag("data")))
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
