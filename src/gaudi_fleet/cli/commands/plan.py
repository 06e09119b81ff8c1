"""`gaudi-fleet plan`."""

from __future__ import annotations

import sys

import click

from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.render import report
from gaudi_fleet.roles.display import Display
from gaudi_fleet.roles.planning import show, words_of
from gaudi_fleet.roles.run import Run


@click.command("plan")
@inventory_argument
@click.option("--data", multiple=True, metavar="WORD=NAME", help="As for a deploy: remove=, insist= or forget=.")
@json_option
def command(inventory: str, data: tuple[str, ...], as_json: bool) -> None:
    """Show what a deploy would do, and change nothing."""
    with connect(inventory) as hosts:
        run = Run(hosts, Display(), "plan", words_of(data))
        run.look(wait=False)
    if as_json:
        print_json(report.as_json(run.proposal))
    else:
        show(run)
    sys.exit(1 if run.proposal.plan.problems else 0)
