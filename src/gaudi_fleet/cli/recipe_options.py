"""Defines `--from` and `--pack`, which say where to find model recipes and vLLM patches without a fleet file."""

from __future__ import annotations

import click

pack_option = click.option(
    "--pack", default="builtin", metavar="PACK", help="The fixes: builtin, none, or the path of a cookbook checkout."
)
from_option = click.option(
    "--from", "folders", multiple=True, metavar="DIR", help="A folder of recipes, or a cookbook checkout."
)
