"""Reads and checks the fleet file (YAML that lists the services) and its model recipes, and returns typed values."""

from gaudi_fleet.spec.fleet import load_fleet
from gaudi_fleet.spec.preview import recipe_suite
from gaudi_fleet.spec.secrets import reveal

__all__ = ["load_fleet", "recipe_suite", "reveal"]
