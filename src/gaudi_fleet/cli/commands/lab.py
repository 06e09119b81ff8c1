"""`gaudi-fleet lab`: starts, enters and stops a test fleet on one machine, with fake cards, vLLM and model hub."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from gaudi_fleet.lab import machine
from gaudi_fleet.lab.systems import DEFAULT_SYSTEM, SYSTEMS
from gaudi_fleet.lab.topology import addresses

if TYPE_CHECKING:
    from gaudi_fleet.lab.lab import Lab

SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
PASS_THROUGH = {"ignore_unknown_options": True, "allow_interspersed_args": False}
folder_argument = click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))


def _duration(context: click.Context, parameter: click.Parameter, text: str) -> int:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,6})([smhd]?)", text)):
        raise click.BadParameter(f"{text!r} is not a duration such as 90s, 30m or 4h")
    return int(match[1]) * SECONDS[match[2]]


@click.group("lab")
def command() -> None:
    """Rehearse on one machine: real hosts, with stand-in cards, hub and engine."""


@command.command()
@folder_argument
@click.option("--hosts", type=click.IntRange(1, 99), default=3, show_default=True, help="Gaudi hosts, of 8 cards each.")
@click.option("--balancers", type=click.IntRange(0, 9), default=1, show_default=True, help="Balancers.")
@click.option("--bare", is_flag=True, help="Hosts lack Docker, the habana runtime and HAProxy, until a deploy.")
@click.option(
    "--system",
    type=click.Choice(list(SYSTEMS)),
    default=DEFAULT_SYSTEM.name,
    show_default=True,
    help="What the Gaudi hosts and the balancers run.",
)
@click.option(
    "--ttl",
    metavar="DURATION",
    default="4h",
    show_default=True,
    callback=_duration,
    help="The lab ends itself after this long.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the addresses, as in DIR/lab.json.")
def up(folder: Path, hosts: int, balancers: int, bare: bool, system: str, ttl: int, as_json: bool) -> None:
    """Boot a lab, and write a project for it in DIR."""
    lab = _lab(folder)
    lab.up(hosts, balancers, ttl, say=lambda line: click.echo(line, err=True), bare=bare, system=SYSTEMS[system])
    members = list(lab.hosts.values())
    if as_json:
        click.echo(json.dumps(addresses(members), indent=2))
        return
    roles = {"gaudi": "8 stand-in cards", "balancer": "balancer", "depot": "registry and stand-in hub"}
    for host in members:
        click.echo(f"{host.name:8} {host.address:12} {roles[host.role]}")
    click.echo(f"  next   gaudi-fleet lab exec {shlex.quote(str(folder))} -- pyinfra inventory/lab.py deploy.py")


@command.command("exec", context_settings=PASS_THROUGH)
@folder_argument
@click.argument("argv", metavar="-- CMD...", nargs=-1, type=click.UNPROCESSED)
def exec_(folder: Path, argv: tuple[str, ...]) -> None:
    """Run a command in DIR, on the lab's network."""
    if not (argv := _after_dashes(argv)):
        raise click.UsageError("Missing the command to run.")
    _exec(_lab(folder).command(argv))


@command.command(context_settings=PASS_THROUGH)
@folder_argument
@click.argument("host")
@click.argument("line", metavar="[CMD]...", nargs=-1, type=click.UNPROCESSED)
def ssh(folder: Path, host: str, line: tuple[str, ...]) -> None:
    """Run a shell line as root on a host, or open a shell there."""
    _exec(_lab(folder).ssh_command(host, " ".join(_after_dashes(line)) or None))


@command.command()
@folder_argument
def down(folder: Path) -> None:
    """End a lab. Its hosts' disks go; the project in DIR stays."""
    if not _lab(folder).down():
        click.echo(f"{folder}: no lab was up", err=True)


def _lab(folder: Path) -> Lab:
    machine.require()
    from gaudi_fleet.lab.lab import Lab  # This import fails on systems other than Unix, so the check comes first.

    return Lab(folder)


def _after_dashes(line: tuple[str, ...]) -> tuple[str, ...]:
    return line[1:] if line[:1] == ("--",) else line


def _exec(argv: list[str]) -> NoReturn:
    """Replace this process with a command, which gets the default handling of the signals that Python ignores."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(argv[0], argv)
