"""JSON Schemas for the two kinds of file. They guide an editor; only `check` knows flags and rules."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gaudi_fleet.spec.fleet_file import FleetFile
from gaudi_fleet.spec.recipe_file import RecipeFile
from gaudi_fleet.spec.validation import Section

MODELS: dict[str, type[Section]] = {"fleet": FleetFile, "recipe": RecipeFile}


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Every optional key may be left with no value."""
        given = self.generate_inner(schema["schema"])
        described = given if {"type": "null"} in given.get("anyOf", ()) else {"anyOf": [given, {"type": "null"}]}
        default = schema.get("default")
        return {**described, "default": default} if isinstance(default, str | int | float) else described


def schema(kind: str) -> dict[str, Any]:
    return {"$schema": _AsWritten.schema_dialect, **MODELS[kind].model_json_schema(schema_generator=_AsWritten)}
