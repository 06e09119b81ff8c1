"""`gaudi-fleet doctor`."""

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
    """Name every problem on every host, each with its remedy. Warnings alone exit 0."""
    with connect(inventory) as hosts:
        found = examine(Run(hosts, Display(stderr=True), RunKind.DOCTOR))
    problems, warnings = [each for each in found if not each.warning], [each for each in found if each.warning]
    if as_json:
        print_json({"problems": list(map(_described, problems)), "warnings": list(map(_described, warnings))})
    else:
        _show(problems, "", "red")
        _show(warnings, "warning: ", "yellow")
        totals = f"{count(len(problems), 'problem')} and {count(len(warnings), 'warning')}"
        click.echo(f"{totals} on {count(len(hosts.topology.hosts), 'host')}")
    sys.exit(1 if problems else 0)


def _described(complaint: CheckResult) -> dict[str, str]:
    return {key: getattr(complaint, key) for key in ("check", "where", "what", "next_step")}


def _show(complaints: Sequence[CheckResult], prefix: str, colour: str) -> None:
    """Forty hosts that were set up alike have the same faults, which are said once."""
    places: dict[tuple[str, str], list[str]] = {}
    for each in complaints:
        places.setdefault((each.what, each.next_step), []).append(each.where)
    for (what, next_step), where in places.items():
        click.secho(f"{prefix}{', '.join(where)}: {what}", fg=colour)
        if next_step:
            click.echo(f"  next   {next_step}")
