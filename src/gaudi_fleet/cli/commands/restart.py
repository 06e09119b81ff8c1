"""`gaudi-fleet restart`: does a rolling restart of vLLM engines, within each service's `max_unavailable`."""

from __future__ import annotations

import sys

import click

from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.report import plan
from gaudi_fleet.roles.steps.preflight import check_host
from gaudi_fleet.roles.steps.rollout import roll_out
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.restart import restart
from gaudi_fleet.run.state import Run, RunKind


@click.command("restart")
@inventory_argument
@click.argument("name", metavar="SERVICE|REPLICA|HOST")
@click.option("--dry", is_flag=True, help="Show the plan, and change nothing.")
@json_option
def command(inventory: str, name: str, dry: bool, as_json: bool) -> None:
    """Drain engines, start them again and probe them, within `max_unavailable`.

    Each keeps the release and settings that it has, whatever the fleet file says now. What is held is left alone.
    """
    with connect(inventory) as hosts:
        run = Run(hosts, Display(stderr=as_json), RunKind.RESTART, name)
        restart(run, (check_host.run_everywhere, roll_out.run_everywhere), dry)
    if as_json:
        print_json({**plan.as_json(run.proposal), "problems": run.problems})
    sys.exit(1 if run.problems else 0)
