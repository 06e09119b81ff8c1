"""The `plan` role: refuses unsafe pyinfra flags, gathers facts from every host, and shows what the deploy will do."""

from __future__ import annotations

from pyinfra.context import inventory, state

from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.remote.hosts import Hosts
from gaudi_fleet.remote.inventory import topology_of
from gaudi_fleet.remote.pyinfra_output import is_verbose
from gaudi_fleet.remote.pyinfra_setup import Invocation
from gaudi_fleet.roles.sequence import DESCRIBERS
from gaudi_fleet.run import planning, saved_plan
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.state import Run, RunKind

UNSAFE_FLAGS = {
    "serial": "--serial would upgrade one host before the next is staged, bypassing the canary",
    "no_wait": "--no-wait would start the rollout before every host is staged, and exit 0 on a failure",
}


def plan_deploy(invocation: Invocation) -> Run:
    fleet, flag = invocation.fleet, invocation.flag
    if unsafe := [Problem("pyinfra", why, "leave it out") for name, why in UNSAFE_FLAGS.items() if flag(name)]:
        raise InputError(unsafe)
    if fleet.missing_files:
        raise InputError(fleet.missing_files)

    hosts = Hosts(fleet, inventory, topology_of(fleet, inventory, flag("inventory"), state.limit_hosts))
    display = Display(stderr=flag("json_output"), verbose=is_verbose(invocation.context.params))
    run = Run(hosts, display, RunKind.DEPLOY, consent=Consent.parse(flag("data")), describers=DESCRIBERS)
    saved_plan.adopt(run, flag("data"))
    run.confirmed = not flag("yes")
    planning.read_and_plan(run, wait=not flag("dry"))
    hosts.check_new_names(run.observed, run.proposal.plan)
    if not flag("dry"):
        planning.refuse_if_locked(run)
    planning.show(run)
    _read_secrets(run)
    return run


def _read_secrets(run: Run) -> None:
    """Read the secrets that staging will need, so that a missing one stops the run before anything has changed."""
    if run.proposal.images:
        _ = run.secrets.login
    if run.proposal.weights:
        _ = run.secrets.hub
