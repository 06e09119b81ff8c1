"""`gaudi-fleet rollback`: returns a service to its previous release (the image, weights and flags that it ran).

It runs the steps of a deploy that are marked `in_rollback`, without deploy.py.
"""

from __future__ import annotations

import sys

import click

from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import InputError, Problem, suggest
from gaudi_fleet.report import plan
from gaudi_fleet.roles.sequence import DESCRIBERS, STEPS
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.finish import conclude
from gaudi_fleet.run.planning import read_and_plan, refuse_if_locked, show
from gaudi_fleet.run.state import Run, RunKind


@click.command("rollback")
@inventory_argument
@click.argument("service")
@click.option("--dry", is_flag=True, help="Show the plan, and change nothing.")
@json_option
def command(inventory: str, service: str, dry: bool, as_json: bool) -> None:
    """Take a service back to its previous good release, under the same guarantees as a deploy."""
    with connect(inventory) as hosts:
        if service not in hosts.fleet.services:
            raise InputError(Problem(service, "the fleet has no such service", suggest(service, hosts.fleet.services)))
        run = Run(hosts, Display(stderr=as_json), RunKind.ROLLBACK, service, describers=DESCRIBERS)
        read_and_plan(run, wait=not dry)
        if not dry:
            refuse_if_locked(run)
        show(run)
        if not dry:
            for step in STEPS:
                if step.in_rollback:
                    step.run_everywhere(run)
            conclude(run)
    if as_json:
        print_json({**plan.as_json(run.proposal), "problems": run.problems})
    sys.exit(1 if run.problems else 0)
