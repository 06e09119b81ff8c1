"""Defines the 13 roles that deploy.py calls in order, and `may_change`, a condition for the user's own operations.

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
    """Take the fleet's lock, and check that the plan is still valid."""
    adapter.add_role("lock")


def preflight() -> None:
    """Fail the hosts whose checks found a fault, and copy the agent (gaudi-fleet's host program) to the others."""
    adapter.add_role("preflight")


def provision() -> None:
    """Install the packages and settings that a host lacks."""
    adapter.add_role("provision")


def firewall() -> None:
    """Limit who may reach the ports of the vLLM engines and of their gates (health-check sidecars)."""
    adapter.add_role("firewall")


def image() -> None:
    """Pull each image by its digest, and check the versions inside it."""
    adapter.add_role("image")


def weights() -> None:
    """Download each model's weights, and verify every shard."""
    adapter.add_role("weights")


def release() -> None:
    """Write each release's launch script and files to its hosts, and try its vLLM patches in a throwaway container."""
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
    """Remove retired replicas from the load balancers, and write the run to the ledger (the deployment record)."""
    adapter.add_role("finish")


def may_change() -> bool:
    """Whether an operation of your own may change the current host. Pass it as `_if=roles.may_change`.

    It is False for a host that is held (cordoned) or has failed, and for every host once the deploy has been aborted.
    """
    return adapter.may_change()
