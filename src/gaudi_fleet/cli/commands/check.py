"""`gaudi-fleet check`: validates the inventory, the fleet file and its recipes, without contacting a host."""

from __future__ import annotations

import click

from gaudi_fleet.agent.text import count
from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import InputError
from gaudi_fleet.plan.inventory_checks import address_notes


@click.command("check")
@inventory_argument
@json_option
def command(inventory: str, as_json: bool) -> None:
    """Validate the inventory, the fleet file and its recipes, with no network."""
    with connect(inventory) as hosts:
        fleet, topology = hosts.fleet, hosts.topology
    if fleet.missing_files:
        raise InputError(fleet.missing_files)
    notes = (*fleet.notes, *address_notes(topology))
    if as_json:
        print_json({"fleet": fleet.name, "services": list(fleet.services), "notes": notes, "problems": []})
        return
    for note in notes:
        click.echo(f"note: {note}")
    parts = (
        count(len(fleet.services), "service"),
        count(len(topology.gaudi), "Gaudi host"),
        count(len(topology.balancers), "balancer"),
    )
    click.echo(f"{fleet.name}: no problems in {', '.join(parts)}")
