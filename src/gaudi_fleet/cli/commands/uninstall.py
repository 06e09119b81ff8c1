"""`gaudi-fleet uninstall`: takes gaudi-fleet off a host that serves nothing."""

from __future__ import annotations

import sys
from dataclasses import asdict

import click

from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.state import Run, RunKind
from gaudi_fleet.run.uninstall import Uninstallation


@click.command("uninstall")
@inventory_argument
@click.argument("host", metavar="HOST")
@click.option("--dry", is_flag=True, help="Show what would be removed, and change nothing.")
@json_option
def command(inventory: str, host: str, dry: bool, as_json: bool) -> None:
    """Remove gaudi-fleet from a Gaudi host or a balancer that serves nothing, and list what stays.

    Its ledger and its usage counts go to another host, or from the last host into a file here.
    """
    with connect(inventory) as hosts:
        run = Run(hosts, Display(stderr=as_json), RunKind.UNINSTALL, host)
        uninstallation = Uninstallation(run)
        if dry:
            uninstallation.preview()
        else:
            uninstallation.carry_out()
    result = uninstallation.result
    if as_json:
        print_json({"host": host, "dry": dry, **asdict(result), "problems": run.problems})
    else:
        lines = {"would remove": result.removed} if dry else {"kept": result.kept, "left": result.left}
        for verb, things in lines.items():
            for thing in things:
                click.echo(f"{host}  {verb} {thing}")
        if not (dry or run.problems):
            click.secho(f"Done. Take {host} out of {inventory} before the next deploy.", fg="green")
    sys.exit(1 if run.problems else 0)
