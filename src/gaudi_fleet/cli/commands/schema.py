"""`gaudi-fleet schema`: prints the JSON Schema of a fleet file or a recipe for editors, from their pydantic models."""

from __future__ import annotations

import json

import click

from gaudi_fleet.spec.schema import MODELS, schema


@click.command("schema")
@click.argument("kind", type=click.Choice(list(MODELS)))
def command(kind: str) -> None:
    """Print the JSON Schema of a fleet file or a recipe, for an editor."""
    click.echo(json.dumps(schema(kind), indent=2))
