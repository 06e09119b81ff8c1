"""`gaudi-fleet doctor` checks each host's cards, driver, disks, ports and services, and prints what is wrong."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from gaudi_fleet.agent.text import count
from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.plan.doctor import CheckResult
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.doctor import examine
from gaudi_fleet.run.state import Run, RunKind


@click.command("doctor")
@inventory_argument
@json_option
def command(inventory: str, as_json: bool) -> None:
    """Check every host, and list each problem with its remedy. Exits 0 if there are only warnings."""
    with connect(inventory) as hosts:
        found = examine(Run(hosts, Display(stderr=True), RunKind.DOCTOR))
    problems, warnings = [each for each in found if not each.warning], [each for each in found if each.warning]
    if as_json:
        print_json({"problems": list(map(_as_json, problems)), "warnings": list(map(_as_json, warnings))})
    else:
        _show(problems, "", "red")
        _show(warnings, "warning: ", "yellow")
        totals = f"{count(len(problems), 'problem')} and {count(len(warnings), 'warning')}"
        click.echo(f"{totals} on {count(len(hosts.topology.hosts), 'host')}")
    sys.exit(1 if problems else 0)


def _as_json(result: CheckResult) -> dict[str, str]:
    return {key: getattr(result, key) for key in ("check", "where", "what", "next_step")}


def _show(results: Sequence[CheckResult], prefix: str, colour: str) -> None:
    """Print each distinct problem once with all its hosts, since hosts that are set up alike have the same ones."""
    places: dict[tuple[str, str], list[str]] = {}
    for each in results:
        places.setdefault((each.what, each.next_step), []).append(each.where)
    for (what, next_step), where in places.items():
        click.secho(f"{prefix}{', '.join(where)}: {what}", fg=colour)
        if next_step:
            click.echo(f"  next   {next_step}")
