"""The steps of a deploy, which deploy.py calls in order."""

from gaudi_fleet.roles.balancers import balancer
from gaudi_fleet.roles.exposure import firewall
from gaudi_fleet.roles.finishing import finish
from gaudi_fleet.roles.locking import lock
from gaudi_fleet.roles.planning import plan
from gaudi_fleet.roles.provisioning import provision
from gaudi_fleet.roles.rebooting import driver
from gaudi_fleet.roles.rolling import rollout
from gaudi_fleet.roles.staging import image, preflight, release, replica, weights

__all__ = [
    "balancer",
    "driver",
    "finish",
    "firewall",
    "image",
    "lock",
    "plan",
    "preflight",
    "provision",
    "release",
    "replica",
    "rollout",
    "weights",
]
