"""Applies a service's overrides from the fleet file, such as `env` and `args`, to its model's recipe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec import options, variables
from gaudi_fleet.spec.flags import FlagTable, nearest_table
from gaudi_fleet.spec.fleet_file import Overrides
from gaudi_fleet.spec.locations import Diagnostics, Location, quoted
from gaudi_fleet.spec.options import Options
from gaudi_fleet.spec.output_limit import with_output_limit
from gaudi_fleet.spec.recipes import Recipe


@dataclass(frozen=True)
class MergedRecipe:
    """A recipe with a service's overrides applied. Each value keeps the location at which it was written."""

    recipe: Recipe
    overrides: Overrides
    service: Location | None  # None for a recipe on its own
    version: str
    table: FlagTable
    env: Mapping[str, str]
    env_locations: Mapping[str, Location]  # includes the variables that the service removes
    options: Options
    recipe_names: tuple[str, ...]  # the values of the recipe's --served-model-name

    @property
    def removed_env(self) -> frozenset[str]:
        return frozenset(name for name, value in self.overrides.env.items() if value is None)

    def at(self, service_key: str, recipe_key: str) -> Location:
        """Return where to report a setting that is absent: in the service if there is one, else in the recipe."""
        return self.service / service_key if self.service else self.recipe.location / "gaudi" / recipe_key


def overlay(
    recipe: Recipe, overrides: Overrides, service: Location | None, version: str, report: Diagnostics
) -> MergedRecipe:
    """Apply the service's `env`, `drop_args`, `args` and `max_output_tokens` to the recipe's own."""
    gaudi, in_recipe, in_service = recipe.file.gaudi, recipe.location / "gaudi", service or recipe.location
    table = nearest_table(version)
    env = {name: value for name, value in {**gaudi.env, **overrides.env}.items() if value is not None}
    env_locations = {name: in_recipe / "env" / name for name in gaudi.env}
    env_locations |= {name: in_service / "env" / name for name in overrides.env}

    given = [variables.split(text, gaudi.env) for text in gaudi.serve_args]
    kept = options.parse(given, env, table, in_recipe / "serve_args")
    droppable = [option.name for option in kept]
    for index, typed in enumerate(overrides.drop_args):
        if table.name_of(typed) not in droppable:
            next_step = suggest(typed, droppable, "name only its flags, without their values")
            report.refuse(in_service / "drop_args" / index, f"the recipe has no flag {quoted(typed)}", next_step)
    kept = kept.without(*map(table.name_of, overrides.drop_args))

    names = kept.get("--served-model-name")
    if names and not names.resolved:
        report.refuse(names.location, "a served name must be known before the container starts", "set it in `env`")
    if names and not (names.values and all(name[:1] not in ("", "-") for name in names.values)):
        report.refuse(names.location, f"{names.name} needs names that do not start with -", "correct or remove it")
    added = options.parse([(text,) for text in overrides.args], env, table, in_service / "args")
    merged = kept.without("--served-model-name").overridden(added)
    if overrides.max_output_tokens:
        merged = with_output_limit(merged, overrides.max_output_tokens, in_service / "max_output_tokens", report)
    return MergedRecipe(
        recipe, overrides, service, version, table, env, env_locations, merged, names.values if names else ()
    )
