"""`gaudi-fleet history`: prints past deploys and other changes, from the ledger (the hosts' deployment record)."""

from __future__ import annotations

import click

from gaudi_fleet.agent.host import ledger
from gaudi_fleet.agent.text import moment
from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.merge import merge
from gaudi_fleet.remote.link import StateTooNew


@click.command("history")
@inventory_argument
@json_option
def command(inventory: str, as_json: bool) -> None:
    """Show who changed what, when, and with what result."""
    with connect(inventory) as hosts:
        observed, _ = hosts.status()  # Read every host, since any may have kept the ledger while a state host was down.
        missing = [host for host in hosts.topology.state_hosts if host not in observed.surveys]
        copies, errors = hosts.each(missing, lambda name: hosts[name].call(ledger.read))
    problems = [problem for error in errors.values() for problem in error.problems]
    none_answers = len(errors) == len(hosts.topology.state_hosts)
    if none_answers or any(isinstance(error, StateTooNew) for error in errors.values()):
        raise FleetError(problems)
    for problem in problems:
        click.echo(f"note: {problem}", err=True)
    entries = merge((observed.ledger, *copies.values())).history
    if as_json:
        print_json({"history": entries})
        return
    for entry in entries:
        commit = f"  (commit {entry.commit[:12]}{', dirty' if entry.dirty else ''})" if entry.commit else ""
        click.echo(f"{moment(entry.at)}  {entry.owner}  {entry.command}: {entry.result}{commit}")
        for line in (*entry.changes, *entry.problems):
            click.echo(f"  {line}")
    if not entries:
        click.echo("Nothing has been changed yet.")
