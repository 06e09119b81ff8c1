"""`gaudi-fleet key`: makes API keys."""

from __future__ import annotations

import re
import secrets

import click

from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.render.front_door import sha256
from gaudi_fleet.spec.fleet_file import KEY_NAME, KEY_NAME_RULE
from gaudi_fleet.spec.locations import quoted

INSTRUCTIONS = """\
The key, which is stored nowhere and is not shown again:

  {key}

Add this line under `keys:` in the fleet file, and deploy:

  {line}"""


@click.group("key")
def command() -> None:
    """Make API keys."""


@command.command("new")
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def new(name: str, as_json: bool) -> None:
    """Print a new key, and the line for the fleet file, which has only its hash. No file is changed."""
    if not re.fullmatch(KEY_NAME, name):
        raise InputError(Problem(quoted(name), "is not a name for a key", KEY_NAME_RULE))
    key = f"gf_{secrets.token_hex(24)}"
    line = f'{name}: {{sha256: "{sha256(key)}"}}'
    if as_json:
        print_json({"name": name, "key": key, "sha256": sha256(key), "line": line})
    else:
        click.echo(INSTRUCTIONS.format(key=key, line=line))
