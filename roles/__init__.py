"""What deploy.py calls: the 13 roles in their order, and `may_change` for operations of the user's own.

Users own their copy of deploy.py, so there will never be a fourteenth role. New work is a step in `sequence.ROLES`.
"""

from gaudi_fleet.roles import adapter
from gaudi_fleet.roles.steps.plan import plan_deploy

__all__ = [
    "balancer",
    "driver",
    "finish",
    "firewall",
    "image",
    "lock",
    "may_change",
    "plan",
    "preflight",
    "provision",
    "release",
    "replica",
    "rollout",
    "weights",
]


def plan() -> None:
    """Read every host, decide what has to change, and show the plan."""
    adapter.begin(plan_deploy)


def lock() -> None:
    """Take the fleet's lock, and check that the plan still holds."""
    adapter.add_role("lock")


def preflight() -> None:
    """Fail the hosts whose checks found a fault, and copy the agent to the others."""
    adapter.add_role("preflight")


def provision() -> None:
    """Install the packages and settings that a host lacks."""
    adapter.add_role("provision")


def firewall() -> None:
    """Limit who may reach the ports of engines and gates."""
    adapter.add_role("firewall")


def image() -> None:
    """Pull each image by its digest, and check the versions inside it."""
    adapter.add_role("image")


def weights() -> None:
    """Download each model's weights, and verify every shard."""
    adapter.add_role("weights")


def release() -> None:
    """Write each release to its hosts, and try its fixes in a throwaway container."""
    adapter.add_role("release")


def replica() -> None:
    """Update the agent, the systemd units and the replicas' settings, without restarting an engine."""
    adapter.add_role("replica")


def balancer() -> None:
    """Update HAProxy, so that it knows of new replicas before they start."""
    adapter.add_role("balancer")


def driver() -> None:
    """Where a new driver is pinned and a reboot is allowed: drain the host, install it, reboot and probe."""
    adapter.add_role("driver")


def rollout() -> None:
    """Replace the replicas that are out of service, then a canary, then the rest in a sliding window."""
    adapter.add_role("rollout")


def finish() -> None:
    """Remove retired replicas from the balancers, and record the run in the ledger."""
    adapter.add_role("finish")


def may_change() -> bool:
    """Whether an operation of your own may change the current host. Pass it as `_if=roles.may_change`.

    It is False for a host that is held or has failed, and for every host once the deploy has been aborted.
    """
    return adapter.may_change()
