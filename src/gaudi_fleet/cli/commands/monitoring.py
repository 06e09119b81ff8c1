"""`gaudi-fleet monitoring`: writes a Prometheus configuration for the fleet."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import click

from gaudi_fleet.agent import store
from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.report import prometheus


@click.command("monitoring")
@inventory_argument
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@json_option
def command(inventory: str, folder: Path, as_json: bool) -> None:
    """Write Prometheus's targets, alert rules and a configuration in DIR. Run it after each deploy."""
    with connect(inventory) as hosts:
        observed, _ = hosts.status()
    unreachable = [Problem(host, why) for host, why in observed.unreachable.items()]
    if unreachable and not any(host in observed.surveys for host in hosts.topology.state_hosts):
        raise FleetError(
            [*unreachable, Problem(inventory, "no state host answers, so targets may be missing; wrote nothing")]
        )
    try:
        changed = _write(folder, prometheus.files(hosts.fleet, observed, folder))
    except OSError as error:
        raise InputError(Problem(str(error.filename or folder), f"cannot be written: {error.strerror}")) from None
    for problem in unreachable:
        click.echo(f"note: {problem}", err=True)
    if as_json:
        print_json({"changed": changed})
    else:
        click.echo("\n".join(f"wrote {path}" for path in changed) or "Nothing has changed.")


def _write(folder: Path, files: Mapping[str, str]) -> list[str]:
    """Write the files that differ, and return their paths. Each write is atomic, since Prometheus watches them."""
    existing = {name: (folder / name).read_text(errors="replace") for name in files if (folder / name).exists()}
    if foreign := [name for name, text in existing.items() if not text.startswith(prometheus.HEADER)]:
        what = "is not a file that this command wrote"
        raise InputError(Problem(str(folder / name), what, "name a folder of its own") for name in foreign)
    changed = [name for name, text in files.items() if existing.get(name) != text]
    for name in changed:
        store.write(folder / name, files[name].encode())
    return [str(folder / name) for name in changed]
