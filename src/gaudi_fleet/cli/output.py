"""Prints a command's result as JSON or as a table."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import click

from gaudi_fleet.agent import codec


def print_json(value: object) -> None:
    click.echo(json.dumps(codec.encode(value), indent=2))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print plain columns that are never wrapped or cut, so that grep and awk work on them."""
    lines = [heading, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
