"""`gaudi-fleet status`: prints the state of each replica and service."""

from __future__ import annotations

import sys
import time

import click

from gaudi_fleet.agent.text import duration, moment
from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json, print_table
from gaudi_fleet.remote.hosts import STATUS_WAIT_SECONDS
from gaudi_fleet.report import canary
from gaudi_fleet.report.status import FleetStatus, ReplicaRow, fleet_status, row_note


@click.command("status")
@inventory_argument
@click.option(
    "--wait",
    type=click.IntRange(1, 3600),
    default=STATUS_WAIT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for a host after the others have answered.",
)
@json_option
def command(inventory: str, wait: int, as_json: bool) -> None:
    """Show each replica and service. Exits 1 unless all that was deployed serves, and its hosts answer."""
    with connect(inventory, must_fit=False) as hosts:
        found = fleet_status(hosts.fleet, *hosts.status(wait))
    if as_json:
        print_json(found)
    else:
        _show(found, inventory)
    sys.exit(1 if found.problems else 0)


def _show(found: FleetStatus, inventory: str) -> None:
    if found.replicas:
        heading = (
            "REPLICA",
            "HOST",
            "MODULES",
            "IMAGE",
            "RELEASE",
            "PHASE",
            *found.replicas[0].balancers,
            "REQUESTS",
            "RESTARTS",
            "LAST",
        )
        print_table(heading, map(_cells, found.replicas))
        click.echo()
    for name, tally in found.services.items():
        click.echo(f"{name}: {tally.serving} of {tally.wanted} serving{f', {tally.held} held' if tally.held else ''}")
    for each in found.canaries:
        click.echo("\n".join(canary.lines(each, inventory, bool(found.lock and found.lock.command == "deploy"))))
    for hold in found.holds:
        click.echo(f"{hold.replica or hold.host} is held by {hold.owner} since {moment(hold.since)}: {hold.reason}")
    if found.lock:
        click.echo(f"{found.lock.owner} is running `{found.lock.command}` since {moment(found.lock.since)}")
    for warning in found.warnings:
        click.secho(f"warning: {warning}", fg="yellow")
    for problem in found.problems:
        click.secho(str(problem), fg="red")


def _cells(row: ReplicaRow) -> tuple[str, ...]:
    age = duration(max(time.time() - row.verdict.at, 0)) if row.verdict else ""
    return (
        *(row.name, row.host, ",".join(map(str, row.modules)), row.image, row.release, row.phase.value),
        *(route.value for route in row.balancers.values()),
        *("-" if number is None else str(number) for number in (row.requests, row.restarts)),
        row_note(row, age) or "-",
    )
