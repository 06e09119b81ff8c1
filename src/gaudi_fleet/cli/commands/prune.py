"""`gaudi-fleet prune` frees disk space on the hosts by removing unused images, weights and caches."""

from __future__ import annotations

import sys

import click

from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.prune import prune, summary
from gaudi_fleet.run.state import Run, RunKind


@click.command("prune")
@inventory_argument
@click.option("--dry", is_flag=True, help="Show what would be removed, and change nothing.")
@json_option
def command(inventory: str, dry: bool, as_json: bool) -> None:
    """Remove the images, weights and caches that gaudi-fleet put on hosts and no current or previous release uses."""
    with connect(inventory) as hosts:
        run = Run(hosts, Display(stderr=as_json), RunKind.PRUNE)
        done = prune(run, dry)
    items = tuple(item for found in done.items.values() for item in found)
    if as_json:
        print_json({"dry": dry, "hosts": done.items, "notes": done.notes, "problems": run.problems})
    else:
        click.echo(f"{'Would remove' if dry else 'Removed'} {summary(items)}." if items else "Nothing to remove.")
    sys.exit(1 if run.problems else 0)
