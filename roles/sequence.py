"""Lists the roles that follow `roles.plan()` in deploy.py, in their order, with the steps of each.

pyinfra's operations, the plan's line for each host and the sequence of a rollback are all derived from this table.
"""

from __future__ import annotations

from collections.abc import Mapping

from gaudi_fleet.roles.step import Step
from gaudi_fleet.roles.steps import (
    balancer,
    driver,
    finish,
    firewall,
    image,
    lock,
    preflight,
    provision,
    release,
    replica,
    rollout,
    weights,
)

ROLES: Mapping[str, tuple[Step, ...]] = {
    "lock": (lock.lock_fleet,),
    "preflight": (preflight.mend_files, preflight.check_host),
    "provision": (provision.provision_host,),
    "firewall": (firewall.apply_firewalls,),
    "image": (image.pull_images,),
    "weights": (weights.fetch_weights,),
    "release": (release.write_releases,),
    "replica": (replica.send_references, replica.update_units, replica.try_settings),
    "balancer": (balancer.configure_balancers,),
    "driver": (driver.change_drivers,),
    "rollout": (rollout.roll_out,),
    "finish": (finish.finish_run,),
}

STEPS = tuple(step for steps in ROLES.values() for step in steps)
DESCRIBERS = tuple(step.describe for step in STEPS if step.describe)
