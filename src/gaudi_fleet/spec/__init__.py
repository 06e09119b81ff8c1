"""Reads and checks the fleet file and its recipes, and returns them as typed values."""

from gaudi_fleet.spec.fleet import load_fleet
from gaudi_fleet.spec.preview import recipe_suite
from gaudi_fleet.spec.secrets import reveal

__all__ = ["load_fleet", "recipe_suite", "reveal"]
