"""Completes the names of model recipes, services, replicas and hosts when the user presses Tab in a shell.

It reads local files, and never contacts a host.
"""

from __future__ import annotations

import contextlib
import io
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from gaudi_fleet.errors import FleetError

KINDS = {"RECIPE", "RECIPES", "SERVICE", "REPLICA", "HOST"}
FOR_BALANCERS_TOO = ("hold", "unhold", "uninstall")  # For other commands, a HOST is a Gaudi host.


def attach(command: click.Command) -> click.Command:
    """Add completion to each parameter whose placeholder is in KINDS, so a new command needs no code for it."""
    for parameter in command.params:
        if parameter.type is click.STRING and KINDS.issuperset(_kinds(parameter)):
            parameter.type = _Name()
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        attach(subcommand)
    return command


class _Name(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        kinds = _kinds(param)
        known = _recipes() if kinds[0].startswith("RECIPE") else _in_fleet(ctx, kinds)
        return [CompletionItem(name) for name in known if name.startswith(incomplete)]


def _kinds(parameter: click.Parameter) -> list[str]:
    return parameter.human_readable_name.upper().split("|")


def _recipes() -> list[str]:
    from gaudi_fleet.spec.recipes import catalogue  # Imported late, so that only a completion waits for it.

    return list(catalogue([Path.cwd()]))


def _in_fleet(context: click.Context, kinds: list[str]) -> list[str]:
    """Return the fleet's names of these kinds. Replica names are derived from each service's `replicas`."""
    from gaudi_fleet.cli.connect import connect

    if not (inventory := context.params.get("inventory")):
        return []
    try:
        # Whatever an inventory prints would be taken for a completion.
        with context, contextlib.redirect_stdout(io.StringIO()), connect(inventory) as hosts:
            services = hosts.fleet.services
    except FleetError:
        return []
    balancers = [host for host in hosts.topology.balancers if host not in hosts.topology.gaudi]
    names = {
        "SERVICE": list(services),
        "REPLICA": [f"{name}-{n + 1}" for name, service in services.items() for n in range(service.replicas)],
        "HOST": list(hosts.topology.gaudi) + (balancers if context.command.name in FOR_BALANCERS_TOO else []),
    }
    return [name for kind in kinds for name in names[kind]]
