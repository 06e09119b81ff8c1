"""Loads a pyinfra inventory and its fleet file for a `gaudi-fleet` command, as pyinfra's own command line would."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import click
import pyinfra_cli  # noqa: F401 (importing it has gevent patch the standard library, which must come before paramiko)
from pyinfra.api.config import Config
from pyinfra.api.inventory import Inventory
from pyinfra.api.state import State
from pyinfra.context import ctx_config, ctx_inventory, ctx_state
from pyinfra_cli.exceptions import UnexpectedExternalError
from pyinfra_cli.inventory import make_inventory
from pyinfra_cli.util import exec_file

from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.remote import pyinfra_setup
from gaudi_fleet.remote.deployed_fleet import Checkout, DeployedFleet
from gaudi_fleet.remote.hosts import Hosts
from gaudi_fleet.remote.inventory import topology_of

inventory_argument = click.argument("inventory", type=click.Path(exists=True, dir_okay=False))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@contextlib.contextmanager
def connect(inventory: str, must_fit: bool = True) -> Iterator[Hosts]:
    """Load the inventory and its fleet file, and yield the hosts. Each is connected to only when it is first used.

    Without `must_fit`, the services may ask for hosts or cards that the inventory lacks.
    """
    read = read_inventory(inventory)
    fleet = pyinfra_setup.required(inventory).fleet
    hosts = Hosts(fleet, read, topology_of(fleet, read, inventory, must_fit=must_fit))
    try:
        yield hosts
    finally:
        hosts.close()


def deployed_fleet_for(inventory: str) -> DeployedFleet:
    """Return a way to connect to the fleet as it was last deployed, even if the fleet file does not load."""

    def read_checkout() -> Checkout:
        pyinfra_setup.current = None
        read = read_inventory(inventory)
        return Checkout(read, pyinfra_setup.current.fleet if pyinfra_setup.current else None)

    click.get_current_context().meta[pyinfra_setup.FLEET_OPTIONAL] = True
    return DeployedFleet(inventory, read_checkout)


def read_inventory(path: str) -> Inventory:
    """Run the inventory file, and turn any error in it into an InputError."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is safe: hosts finish their step, and the lock is freed.
    logging.getLogger("paramiko").addHandler(logging.NullHandler())  # its tracebacks repeat what we report
    state, config = State(), Config()
    state.cwd = os.getcwd()
    sys.path.append(state.cwd)
    sys.dont_write_bytecode = True
    ctx_state.set(state)
    ctx_config.set(config)
    try:
        if Path("config.py").exists():
            exec_file("config.py")
        inventory: Inventory = make_inventory(path, cwd=state.cwd)
        ctx_inventory.set(inventory)
        state.init(inventory, config)
    except FleetError:
        raise
    except UnexpectedExternalError as error:
        if isinstance(error.exception, FleetError):
            raise error.exception from None
        raise _input_error(error.filename, error.exception) from None
    except SyntaxError as error:  # It may be in group data or in config.py.
        raise _input_error(error.filename or path, error) from None
    except Exception as error:  # pyinfra trusts the shapes in the file, so a wrong one can raise anything
        raise _input_error(path, error) from None
    return inventory


def _input_error(path: str, error: BaseException) -> InputError:
    """Describe an exception from a user's Python file, with the line at which it arose."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    line = error.lineno if isinstance(error, SyntaxError) else next(reversed(lines), None)
    what = error.msg if isinstance(error, SyntaxError) else f"{type(error).__name__}: {error}"
    return InputError(Problem(f"{path}:{line}" if line else path, what, "it must be a pyinfra inventory, in Python"))
