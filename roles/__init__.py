"""The steps of a deploy, which deploy.py calls in order."""

from gaudi_fleet.roles.balancers import balancer
from gaudi_fleet.roles.finishing import finish
from gaudi_fleet.roles.locking import lock
from gaudi_fleet.roles.planning import plan
from gaudi_fleet.roles.rolling import rollout
from gaudi_fleet.roles.staging import image, preflight, release, replica, weights

__all__ = ["balancer", "finish", "image", "lock", "plan", "preflight", "release", "replica", "rollout", "weights"]
