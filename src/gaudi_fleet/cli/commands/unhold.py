"""`gaudi-fleet unhold`: uncordons a replica or a host that `gaudi-fleet hold` took out of traffic."""

from __future__ import annotations

import sys

import click

from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.run import hold
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.state import Run, RunKind


@click.command("unhold")
@inventory_argument
@click.argument("name", metavar="REPLICA|HOST")
@json_option
def command(inventory: str, name: str, as_json: bool) -> None:
    """End a hold. Replicas are probed again before they get traffic."""
    with connect(inventory) as hosts:
        run = Run(hosts, Display(stderr=as_json), RunKind.UNHOLD, name)
        hold.unhold(run, name)
    if as_json:
        print_json({"holds": run.observed.holds, "problems": run.problems})
    sys.exit(1 if run.problems else 0)
