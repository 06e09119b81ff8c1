"""`gaudi-fleet logs`: prints the log of a replica's current or previous engine."""

from __future__ import annotations

import sys
import time

import click

from gaudi_fleet.agent.queries import logs, replicas
from gaudi_fleet.agent.text import moment
from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.remote.hosts import Hosts


@click.command("logs")
@inventory_argument
@click.argument("replica")
@click.option("--previous", is_flag=True, help="Show the last run that has ended, even of a removed replica.")
@click.option("--follow/--no-follow", "-f", default=None, help="Keep printing new lines. On by default on a terminal.")
@click.option("--lines", "-n", type=click.IntRange(min=1), default=200, show_default=True, help="Lines to show.")
@json_option
def command(inventory: str, replica: str, previous: bool, follow: bool | None, lines: int, as_json: bool) -> None:
    """Show the log of a replica's engine and gate."""
    with connect(inventory) as hosts:
        if previous:
            _previous(hosts, replica, lines, as_json)
        else:
            _current(hosts, replica, lines, sys.stdout.isatty() if follow is None else follow, as_json)


def _current(hosts: Hosts, replica: str, lines: int, follow: bool, as_json: bool) -> None:
    statuses, errors = hosts.each(hosts.topology.gaudi, lambda name: hosts[name].call(replicas.read))
    host = next((host for host, found in statuses.items() for each in found if each.replica.name == replica), None)
    if host is None:
        raise _not_found(replica, "no host has this replica", "for one that is gone, try --previous", errors)
    page = hosts[host].call(logs.page, replica, lines, None)
    if as_json:
        print_json({"host": host, "log": page.text})
        return
    click.echo(page.text, nl=False)
    while follow:
        time.sleep(0.5)
        page = hosts[host].call(logs.page, replica, lines, page.cursor)
        click.echo(page.text, nl=False)


def _previous(hosts: Hosts, replica: str, lines: int, as_json: bool) -> None:
    found, errors = hosts.each(hosts.topology.gaudi, lambda name: hosts[name].call(logs.previous, replica))
    runs = {host: run for host, run in found.items() if run}
    if not runs:
        raise _not_found(replica, "no run of this replica has ended", "leave out --previous", errors)
    host, run = max(runs.items(), key=lambda each: each[1].ended)
    log = "\n".join(run.log.splitlines()[-lines:])
    if as_json:
        print_json({"host": host, "ended": run.ended, "log": log, "receipt": run.receipt})
        return
    click.echo(f"{log}\n\n{host} {replica} ended at {moment(run.ended)}")
    for result in run.receipt.results if run.receipt else ():
        click.echo(f"  {result.verdict.value:12} {result}")


def _not_found(replica: str, what: str, next_step: str, errors: dict[str, FleetError]) -> FleetError:
    """Build the error for a missing replica. It is an input error only if every host answered."""
    unreachable = [problem for error in errors.values() for problem in error.problems]
    return (FleetError if unreachable else InputError)([Problem(replica, what, next_step), *unreachable])
