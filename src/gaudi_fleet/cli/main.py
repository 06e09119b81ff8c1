"""The entry point of `gaudi-fleet`: finds the subcommands, and turns errors into messages and exit statuses."""

from __future__ import annotations

import importlib
import json
import pkgutil
import sys
from dataclasses import asdict

import click

from gaudi_fleet.cli import commands, completion
from gaudi_fleet.errors import FleetError


class Commands(click.Group):
    """Each module of `commands` is a subcommand, imported only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return completion.attach(command)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gaudi-fleet")
def cli() -> None:
    """Serve LLMs on bare-metal Gaudi 2 hosts. To deploy: pyinfra INVENTORY deploy.py"""


def main() -> None:
    try:
        cli(prog_name="gaudi-fleet")
    except FleetError as error:
        if "--json" in sys.argv:
            click.echo(json.dumps({"problems": [asdict(problem) for problem in error.problems]}, indent=2))
        click.echo(str(error), err=True)
        sys.exit(error.exit_status)
