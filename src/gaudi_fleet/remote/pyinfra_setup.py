"""Loads the fleet's YAML file when an inventory calls `use_fleet`, and overrides pyinfra's unsafe defaults.

This happens in the inventory file because nothing else of the user's runs after pyinfra has read its command line and
before it connects.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import click
import pyinfra
from gevent.lock import Semaphore
from pyinfra.api import util
from pyinfra.api.connect import disconnect_all
from pyinfra.api.state import MAX_PARALLEL
from pyinfra.context import config, state

from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.remote import pyinfra_output
from gaudi_fleet.remote.groups import check_group, is_ignored
from gaudi_fleet.remote.ssh_config import take_over_jumps
from gaudi_fleet.spec import load_fleet
from gaudi_fleet.spec.model import Fleet

FLEET_OPTIONAL = "gaudi_fleet.optional"  # set in a click context's `meta`, by a command that helps to write the file


@dataclass(frozen=True)
class Invocation:
    """The command line that has loaded the inventory, and the fleet that the inventory names."""

    fleet: Fleet
    context: click.Context  # of pyinfra's command line, or of ours
    planning: Semaphore = field(default_factory=Semaphore)  # held while `roles.plan()` reads the fleet
    after_loading: list[Callable[[], None]] = field(default_factory=list)  # called once deploy.py has run for all hosts

    def flag(self, name: str) -> Any:
        return self.context.params.get(name)


# This is a global because click's context, which is local to a greenlet, cannot be reached from deploy.py.
current: Invocation | None = None


def use(path: Path, inventory: Path | None = None) -> None:
    """Load the fleet file at `path` for the command line that is reading this inventory."""
    global current
    context = click.get_current_context(silent=True)
    if context is None:
        return
    take_over_jumps()
    if inventory:
        _check_groups(inventory)
    if not pyinfra.is_cli:
        with contextlib.suppress(*([InputError] if context.meta.get(FLEET_OPTIONAL) else [])):
            current = Invocation(load_fleet(path), context)
    elif all(operation.endswith(".py") for operation in context.params["operations"]):  # not `exec` or `fact`
        try:
            current = Invocation(load_fleet(path), context)
        except FleetError as error:
            exit_with(error)
        _override_defaults(current)
        _hook_after_loading(current)
        _walk_stacks_without_source()
        pyinfra_output.install(context.params, exit_with)


def required(inventory: str) -> Invocation:
    """Return the current invocation, or raise if the inventory has not called `use_fleet`."""
    if current is None:
        raise InputError(Problem(inventory, "it names no fleet file", 'call use_fleet("FILE.yaml") in it'))
    return current


def exit_with(error: FleetError) -> NoReturn:
    """Print the error and end the process at once. Use it only before anything has been changed.

    Raising will not do, because in one of pyinfra's greenlets even SystemExit is shown with a traceback.
    """
    click.secho(str(error), err=True, fg="red")
    if state.initialised:
        disconnect_all(state)
    sys.stdout.flush()
    os._exit(error.exit_status)


def _check_groups(inventory: Path) -> None:
    """Check each variable of the inventory at the moment when pyinfra asks whether it is a group."""
    import pyinfra_cli.inventory  # not at the top, because importing it patches the standard library for gevent

    original = inspect.unwrap(pyinfra_cli.inventory._is_inventory_group)

    @functools.wraps(original)
    def is_group(name: str, value: object) -> bool:
        if is_ignored(inventory, name, value):
            return False
        try:
            check_group(inventory, name, value)
        except InputError as error:
            if not pyinfra.is_cli:
                raise
            exit_with(error)
        return bool(original(name, value))

    pyinfra_cli.inventory._is_inventory_group = is_group  # type: ignore[assignment]


def _override_defaults(invocation: Invocation) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # pyinfra's handler exits 0, and lets callbacks go on
    os.environ.setdefault("PYINFRA_PROGRESS", "off")  # pyinfra's spinner would garble our live lines
    state.check_for_changes = True  # without it, `-y --dry` shows nothing
    if invocation.flag("fail_percent") is None:
        config.FAIL_PERCENT = None  # a host that fails is reported, and the others go on
        state.should_raise_failed_hosts = None
    if not config.PARALLEL:
        config.PARALLEL = min(1000, MAX_PARALLEL)  # the default is 20 hosts for each core
    config.lock_current_state()
    invocation.context.call_on_close(_refuse_an_empty_limit)


def _hook_after_loading(invocation: Invocation) -> None:
    """Run `after_loading` before pyinfra asks for confirmation or ends a dry run. It has no callback for that."""
    import pyinfra_cli.cli  # not at the top, because importing it patches the standard library for gevent

    load = inspect.unwrap(pyinfra_cli.cli._prepare_deploy_operations)

    @functools.wraps(load)
    def load_and_notify(*args: object) -> object:
        loaded = load(*args)
        for action in invocation.after_loading:
            action()
        return loaded

    pyinfra_cli.cli._prepare_deploy_operations = load_and_notify


def _walk_stacks_without_source() -> None:
    """Stop pyinfra from reading every stack frame's source for each operation on each host. It never uses the text."""
    for walk in (inspect.stack, inspect.getframeinfo):
        setattr(util, walk.__name__, functools.partial(walk, context=0))


def _refuse_an_empty_limit() -> None:
    if state.initialised and state.limit_hosts == []:  # deploy.py has not run at all, and pyinfra exits 0
        exit_with(InputError(Problem("--limit", "matches no host, so nothing was done", "name a host or a group")))
