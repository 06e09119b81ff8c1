"""`gaudi-fleet usage`: prints the counts of requests, refused requests and tokens for each API key and service."""

from __future__ import annotations

import sys
import time

import click

from gaudi_fleet.agent.host import usage
from gaudi_fleet.agent.model.usage import COUNTS, UNKNOWN
from gaudi_fleet.agent.text import moment
from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json, print_table
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.report.usage import FleetUsage, UsageRow, as_csv, fleet_usage, period


@click.command("usage")
@inventory_argument
@click.option("--since", default="24h", show_default=True, metavar="WHEN", help="An age, or a date or time in UTC.")
@click.option("--until", metavar="WHEN", help="The end of the period, which is not included. By default now.")
@json_option
@click.option("--csv", "in_csv", is_flag=True, help="Print CSV.")
def command(inventory: str, since: str, until: str | None, as_json: bool, in_csv: bool) -> None:
    """Show the requests, refusals and tokens of each key and service. Exits 1 when a host cannot be read."""
    if as_json and in_csv:
        raise InputError(Problem("--csv", "cannot be used with --json", "choose one"))
    start, end = period(since, until, int(time.time()))
    with connect(inventory) as hosts:
        # Find the hosts that are down with a quick call first, since reading usage may take long.
        observed, _ = hosts.status()
        found, errors = hosts.each(observed.surveys, lambda host: hosts[host].call(usage.read, start, end))
    unread = {
        **{existing.host: "has replicas, but has left the inventory" for existing in observed.departed},
        **observed.unreachable,
        **{host: error.problems[0].what for host, error in errors.items()},
    }
    report = fleet_usage(hosts.fleet.name, start, end, found, unread)
    if as_json:
        print_json(report)
    elif in_csv:
        click.echo(as_csv(report.usage), nl=False)
    else:
        _show(report)
    if not (hosts.fleet.front_door or report.usage):
        click.echo(f"note: usage is counted only where {hosts.fleet.path.name} has `endpoint` or `keys`", err=True)
    for problem in report.problems:
        click.secho(str(problem), fg="red", err=True)
    sys.exit(1 if report.problems else 0)


def _show(report: FleetUsage) -> None:
    click.echo(f"From {moment(report.since)} to {'now' if report.until is None else moment(report.until)}")
    if report.usage:
        print_table(("KEY", "SERVICE", *(name.upper() for name in COUNTS)), map(_cells, report.usage))
    else:
        click.echo("Nothing was counted.")


def _cells(row: UsageRow) -> tuple[str, ...]:
    names = (name if name.isprintable() else ascii(name) for name in (row.key or UNKNOWN, row.service or UNKNOWN))
    return (*names, *(str(getattr(row, name)) for name in COUNTS))
