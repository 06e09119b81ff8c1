"""`gaudi-fleet heal`: cordons a host that stops answering, replaces its replicas, and uncordons it when it returns.

The cordon is called a hold. The command runs one round, for cron or a timer, or repeats with `--watch`.
"""

from __future__ import annotations

import sys
import time
from dataclasses import replace

import click

from gaudi_fleet.agent import codec
from gaudi_fleet.cli.connect import deployed_fleet_for, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.remote.deployed_fleet import WAIT_SECONDS, DeployedFleet
from gaudi_fleet.report.heal import HealReport, heal_report, lines
from gaudi_fleet.report.status import fleet_status
from gaudi_fleet.roles.sequence import ROLES, STEPS
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.heal import HealRound
from gaudi_fleet.run.kept_secrets import KeptSecrets
from gaudi_fleet.run.state import Run, RunKind
from gaudi_fleet.spec.scalars import seconds_in
from gaudi_fleet.spec.validation import InvalidValue

WORK = tuple(step.run_everywhere for step in STEPS if step not in (*ROLES["lock"], *ROLES["finish"]))
LONGEST_PAUSE = 10  # between two rounds of --watch, in seconds


@click.command("heal")
@inventory_argument
@click.option(
    "--after",
    default="5m",
    show_default=True,
    metavar="DURATION",
    help="How long a host must be silent to be held, and must answer to be let back.",
)
@click.option("--watch", is_flag=True, help="Go on until stopped, and report each change.")
@json_option
def command(inventory: str, after: str, watch: bool, as_json: bool) -> None:
    """Hold a lost host, make up for its replicas, and let it back when it returns. For cron or a timer.

    It ignores edits of the fleet file that are not deployed yet. Exits 1 unless all that was deployed is serving.
    """
    try:
        seconds = seconds_in(after)
    except InvalidValue as wrong:
        raise InputError(Problem("--after", *wrong.args)) from None
    deployed, shown = deployed_fleet_for(inventory), None
    while True:
        report, next_round = _heal(deployed, seconds, Display(stderr=as_json))
        if report.changes or report != shown:
            _show(report, as_json, watch)
        if not watch:
            sys.exit(1 if report.problems else 0)
        shown = replace(report, changes=())
        time.sleep(max(next_round - time.time(), 0.5))


def _heal(deployed: DeployedFleet, after: float, display: Display) -> tuple[HealReport, float]:
    """Do one round, and return its report and the time for the next."""
    pause = min(after / 5, LONGEST_PAUSE)
    try:
        with deployed.look() as (hosts, observed):
            assert observed.ledger.applied
            run = Run(hosts, display, RunKind.HEAL)
            run.secrets = KeptSecrets(hosts.fleet, observed.ledger.applied, deployed.checkout.fleet)
            run.update(observed)
            healing = HealRound(run, after, WORK)
            try:
                healing.carry_out()
            except FleetError as error:
                run.problems += error.problems
            observed = run.observed if run.changes or run.problems else observed
        if run.problems:  # Connect again, since a closed link shows neither its host's state nor who has the lock.
            with deployed.look() as (hosts, observed):
                pass
    except FleetError as error:
        return HealReport(problems=error.problems), time.time() + pause
    failures = [*run.problems, *(problem for found in healing.obstacles.values() for problem in found)]
    report = heal_report(fleet_status(hosts.fleet, observed, {}), healing.decision, after, run.changes, failures)
    # If a hold is soon due to begin or end, sleep until then. An earlier round would delay it, by waiting for the
    # silent host.
    soon = [due for due in healing.decision.due.values() if due < time.time() + pause + WAIT_SECONDS]
    return report, min(soon, default=time.time() + pause)


def _show(report: HealReport, as_json: bool, watch: bool) -> None:
    if as_json:
        click.echo(codec.dumps(report)) if watch else print_json(report)
        return
    for line in lines(report):
        click.echo(line)
    for problem in report.problems:
        click.secho(str(problem), fg="red")
