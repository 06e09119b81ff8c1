"""`gaudi-fleet hold`: cordons and drains a replica or a host, so that it gets no traffic and deploys skip it."""

from __future__ import annotations

import sys

import click

from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.run import hold
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.state import Run, RunKind


@click.command("hold")
@inventory_argument
@click.argument("name", metavar="REPLICA|HOST")
@click.option("--reason", required=True, help="Why it is held. `status` and deploys show this.")
@click.option("--owner", help="Who holds it. By default, your user and machine.")
@json_option
def command(inventory: str, name: str, reason: str, owner: str | None, as_json: bool) -> None:
    """Drain a replica or a host, and keep it out of traffic and deploys. Its engines go on running.

    On a balancer, /health fails, so that whatever stands in front moves away, and its streams finish.
    """
    with connect(inventory) as hosts:
        run = Run(hosts, Display(stderr=as_json), RunKind.HOLD, name)
        run.owner = owner or run.owner
        hold.hold(run, name, reason)
    if as_json:
        print_json({"holds": run.observed.holds, "problems": run.problems})
    sys.exit(1 if run.problems else 0)
