"""The steps of a deploy, which deploy.py calls in order."""

from gaudi_fleet.roles.steps.balancer import balancer
from gaudi_fleet.roles.steps.driver import driver
from gaudi_fleet.roles.steps.finish import finish
from gaudi_fleet.roles.steps.firewall import firewall
from gaudi_fleet.roles.steps.image import image
from gaudi_fleet.roles.steps.lock import lock
from gaudi_fleet.roles.steps.plan import plan
from gaudi_fleet.roles.steps.preflight import preflight
from gaudi_fleet.roles.steps.provision import provision
from gaudi_fleet.roles.steps.release import release
from gaudi_fleet.roles.steps.replica import replica
from gaudi_fleet.roles.steps.rollout import rollout
from gaudi_fleet.roles.steps.weights import weights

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
