"""Generates JSON Schemas of fleet files and recipes, for editors.

A schema does not cover vLLM flags or a recipe's rules. `gaudi-fleet check` checks those too.
"""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gaudi_fleet.spec.fleet_file import FleetFile
from gaudi_fleet.spec.recipe_file import RecipeFile
from gaudi_fleet.spec.validation import Section

MODELS: dict[str, type[Section]] = {"fleet": FleetFile, "recipe": RecipeFile}


class _SchemaGenerator(GenerateJsonSchema):
    """Generates a schema for the files as people write them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Allow null for every optional key, since a key may be left with no value."""
        given = self.generate_inner(schema["schema"])
        described = given if {"type": "null"} in given.get("anyOf", ()) else {"anyOf": [given, {"type": "null"}]}
        default = schema.get("default")
        return {**described, "default": default} if isinstance(default, str | int | float) else described


def schema(kind: str) -> dict[str, Any]:
    return {
        "$schema": _SchemaGenerator.schema_dialect,
        **MODELS[kind].model_json_schema(schema_generator=_SchemaGenerator),
    }
