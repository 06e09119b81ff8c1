"""`gaudi-fleet init`: writes a new project's deploy.py, inventory and fleet file from templates."""

from __future__ import annotations

import importlib.resources
import os
import shlex
from pathlib import Path

import click

from gaudi_fleet.errors import InputError, Problem

FILES = ("deploy.py", "inventory/prod.py", "inventory/prod.yaml", "inventory/group_data/all.py")
NEXT_STEPS = """
Next:
  cd {folder}
  put your hosts in inventory/prod.py, and the SSH user in inventory/group_data/all.py
  put your image in inventory/prod.yaml (`gaudi-fleet image pin NAME:TAG` prints it with its digest)
  gaudi-fleet check inventory/prod.py
  pyinfra inventory/prod.py deploy.py"""


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write deploy.py and a commented inventory into DIR. Nothing is overwritten."""
    if taken := [folder / name for name in FILES if os.path.lexists(folder / name)]:
        raise InputError(
            Problem(str(path), "exists, so nothing was written", "move it, or choose another DIR") for path in taken
        )
    template = importlib.resources.files("gaudi_fleet") / "templates/project"
    try:
        (folder / "inventory/group_data").mkdir(parents=True, exist_ok=True)
        for name in FILES:
            with (folder / name).open("xb") as file:
                file.write((template / name).read_bytes())
            click.echo(f"wrote {folder / name}")
    except OSError as error:
        where = str(error.filename or folder)
        raise InputError(Problem(where, f"cannot be written: {error.strerror}", "choose another DIR")) from None
    click.echo(NEXT_STEPS.format(folder=shlex.quote(str(folder))))
