"""The options that say where a command finds recipes and fixes, when it reads no fleet file for them."""

from __future__ import annotations

import click

pack_option = click.option(
    "--pack", default="builtin", metavar="PACK", help="The fixes: builtin, none, or the path of a cookbook checkout."
)
from_option = click.option(
    "--from", "folders", multiple=True, metavar="DIR", help="A folder of recipes, or a cookbook checkout."
)
