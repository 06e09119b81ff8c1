"""Has a host carry out one step of a rollout, and follows it."""

from __future__ import annotations

from functools import partial

from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.swap import SwapOrder, SwapOutcome
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.render.units import replica_units
from gaudi_fleet.report.rollout import subject_of
from gaudi_fleet.run import balancers
from gaudi_fleet.run.state import Run


def carry_out(run: Run, step: ReplicaStep, retires: bool = False) -> SwapOutcome | FleetError:
    # What retires a replica must be seen by some balancer, even if none of them answers us.
    expected = len(balancers.running(run)) or int(retires and bool(run.topology.balancers))
    order = SwapOrder(step.kind, step.old, step.new, replica_units(step.new) if step.new else (), expected)
    try:
        return run.hosts[step.host].job(
            swap.job_name(order.name), partial(run.display.job, subject_of(step)), swap.run, order
        )
    except FleetError as error:
        return error
    finally:
        run.display.done(subject_of(step))
