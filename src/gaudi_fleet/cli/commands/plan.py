"""`gaudi-fleet plan`: shows what a deploy would do and which files on hosts have drifted, without running deploy.py."""

from __future__ import annotations

import sys

import click

from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.report import file_drift, plan
from gaudi_fleet.roles.sequence import DESCRIBERS
from gaudi_fleet.run import saved_plan
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.file_drift import find
from gaudi_fleet.run.planning import not_compared, read_and_plan, show, unresolved_services
from gaudi_fleet.run.state import Run, RunKind

DIFFERS = 3
COLOURS = {"-": "red", "+": "green"}


@click.command("plan")
@inventory_argument
@click.option("--data", multiple=True, metavar="WORD=NAME", help="As for a deploy, such as remove=SERVICE.")
@click.option("--out", metavar="FILE", help="Save the plan. A deploy with `--data plan=FILE` does that or nothing.")
@click.option("--exit-code", is_flag=True, help=f"Exit {DIFFERS} when the fleet differs from its file. For cron.")
@click.option("-v", "--verbose", is_flag=True, help="Show every diff in full.")
@json_option
def command(
    inventory: str, data: tuple[str, ...], out: str | None, exit_code: bool, verbose: bool, as_json: bool
) -> None:
    """Show what a deploy would do and which files have drifted, and change nothing."""
    with connect(inventory) as hosts:
        run = Run(hosts, Display(stderr=as_json), RunKind.PLAN, consent=Consent.parse(data), describers=DESCRIBERS)
        saved_plan.adopt(run, data)
        read_and_plan(run, wait=False)
        hosts.check_new_names(run.observed, run.proposal.plan)
        drifted = find(run)
    if out is not None:
        if names := unresolved_services(run):
            what = f"cannot be saved: without `weights.token`, the weights of {', '.join(names)} are unknown"
            raise InputError(Problem(out, what, "provide the token, or give `revision` a commit"))
        saved_plan.write(run, out)
    if as_json:
        problems = (*run.proposal.plan.problems, *run.problems)
        print_json(
            {**plan.as_json(run.proposal), "drift": drifted, "not_compared": not_compared(run), "problems": problems}
        )
    else:
        show(run)
        for line in file_drift.lines(drifted, verbose):
            click.secho(line, fg=COLOURS.get(line[:1]))
    if run.proposal.plan.problems or run.problems:
        sys.exit(1)
    sys.exit(DIFFERS if exit_code and (run.proposal.hosts or drifted) else 0)
