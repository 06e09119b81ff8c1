"""`gaudi-fleet promote`: resumes a rolling update that is paused after its canary replica."""

from __future__ import annotations

import sys

import click

from gaudi_fleet.cli.connect import deployed_fleet_for, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import InputError, Problem, suggest
from gaudi_fleet.report import plan
from gaudi_fleet.roles.sequence import DESCRIBERS, STEPS
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.finish import conclude
from gaudi_fleet.run.kept_secrets import KeptSecrets
from gaudi_fleet.run.planning import read_and_plan, refuse_if_locked, show
from gaudi_fleet.run.state import Run, RunKind


@click.command("promote")
@inventory_argument
@click.argument("service")
@click.option("--dry", is_flag=True, help="Show the plan, and change nothing.")
@json_option
def command(inventory: str, service: str, dry: bool, as_json: bool) -> None:
    """Give all of a service's replicas the release of its paused canary.

    It works from any checkout, and ignores edits of the fleet file that are not deployed yet.
    """
    deployed = deployed_fleet_for(inventory)
    with deployed.look() as (hosts, observed):
        assert observed.ledger.applied
        if service not in hosts.fleet.services:
            raise InputError(Problem(service, "no such service is deployed", suggest(service, hosts.fleet.services)))
        run = Run(hosts, Display(stderr=as_json), RunKind.PROMOTE, service, describers=DESCRIBERS)
        run.secrets = KeptSecrets(hosts.fleet, observed.ledger.applied, deployed.checkout.fleet)
        read_and_plan(run, wait=not dry)
        if not dry:
            refuse_if_locked(run)
        show(run)
        if not dry:
            for step in STEPS:
                step.run_everywhere(run)
            conclude(run)
    if as_json:
        print_json({**plan.as_json(run.proposal), "problems": run.problems})
    sys.exit(1 if run.problems else 0)
