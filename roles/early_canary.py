"""Starts the canary replica early, so that its vLLM engine loads while the other hosts are still being staged.

Staging puts the new image, weights and files on a host. The canary's host is staged first, and has passed every staging
step before its replica stops. Nothing else changes order: the rest of the rolling update still begins only in the
`rollout` role, when every host has staged or failed.
"""

from __future__ import annotations

from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import schedule
from gaudi_fleet.plan.proposal import head_start_hosts
from gaudi_fleet.roles.sequence import ROLES, STEPS
from gaudi_fleet.roles.step import HostStep
from gaudi_fleet.run.replicas import BackgroundSteps
from gaudi_fleet.run.state import Run

# The steps that are done early for the canary's host: all from the `image` role up to the rollout.
OVERTAKEN = STEPS[STEPS.index(ROLES["image"][0]) : STEPS.index(ROLES["rollout"][0])]


def start_early(run: Run) -> None:
    """Stage the hosts of the rollout's first steps, update the balancers, and start those steps in the background."""
    plan = run.proposal.plan
    if plan.on_trial:  # New probe settings must be tried before any step, and that needs the new agent on each host.
        return
    if not (hosts := head_start_hosts(run.proposal, run.observed, run.failed)):
        return
    for step in OVERTAKEN:
        if isinstance(step, HostStep):
            step.run_among(run, hosts)
        else:
            step.run_everywhere(run)
        if run.aborted or hosts <= run.failed:
            return
    background = BackgroundSteps(run)
    observed = background.observe()
    # Fail the hosts that have stopped answering. Their surveys (host facts) are gone, and staging would read them.
    for host in sorted(run.proposal.workers.intersection(observed.unreachable) - run.failed):
        run.fail([Problem(host, observed.unreachable[host])], host)
    for replica_step in schedule.first_steps(plan, observed, run.failed):
        if replica_step.host in hosts:
            background.start(replica_step)
