"""Chooses the Docker daemon that the `gaudi-fleet image` commands use: this machine's, or a host's over SSH."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

import click

from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.model.image import Login
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.agent.rpc import server
from gaudi_fleet.agent.rpc.calls import Query
from gaudi_fleet.cli.connect import read_inventory
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.remote import pyinfra_setup
from gaudi_fleet.remote.link import Link
from gaudi_fleet.run.secrets import Secrets
from gaudi_fleet.spec.model import Fleet

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class DockerTarget:
    """Runs the agent's image calls on a host, or in this process for this machine's Docker."""

    link: Link | None  # None for this machine
    fleet: Fleet | None

    @property
    def login(self) -> Login | None:
        return Secrets(self.fleet).login if self.fleet else None

    @property
    def pull_timeout(self) -> float:
        return (self.fleet.timers if self.fleet else Timers()).stage_timeout

    def call(self, function: Query[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        if self.link is not None:
            return self.link.within(self.pull_timeout).call(function, *args, **kwargs)
        with self._reporting_errors():
            return function(*args, **kwargs)

    def pin(self, ref: str) -> str:
        """Return the reference with the digest that its tag has in the registry now."""
        from gaudi_fleet.remote import docker_api  # Imported late, so that `--help` does not wait for the Docker SDK.

        with self._reporting_errors():
            return docker_api.pin(ref, self.login, self.link)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except HostError as error:
            if self.link is not None:
                raise FleetError(Problem(self.link.host.name, str(error))) from error
            raise FleetError(Problem("this machine", str(error), "--host NAME uses a host's Docker")) from error


@contextlib.contextmanager
def open_docker(host: str | None, inventory: str | None) -> Iterator[DockerTarget]:
    """Yield the Docker that --host and --inventory select.

    The fleet file need not be valid yet, since the digest that it lacks may be what the user is looking up.
    """
    if not (path := inventory or (_only_inventory() if host else None)):
        yield DockerTarget(None, None)
        return
    click.get_current_context().meta[pyinfra_setup.FLEET_OPTIONAL] = True
    known = {each.name: each for each in read_inventory(path)}
    fleet = pyinfra_setup.current.fleet if pyinfra_setup.current else None
    if fleet is None:
        click.echo(
            f"note: {path} has no valid fleet file yet, so its labels and `registry_login` are not used", err=True
        )
    if host is None:
        yield DockerTarget(None, fleet)
        return
    if host not in known:
        raise InputError(Problem("--host", f"{host} is not in {path}", suggest(host, known, "add it there")))
    link = Link(known[host], Timers().ssh_timeout)
    try:
        link.call(server.heartbeat)  # Fail on an unreachable host now, not after a pull's long timeout.
        yield DockerTarget(link, fleet)
    finally:
        link.close()


def _only_inventory() -> str:
    found = sorted(path for path in Path("inventory").glob("*.py") if not path.name.startswith("_"))
    if len(found) != 1:
        what = f"inventory/ has {len(found)} inventories to find it in"
        raise InputError(Problem("--host", what, "name one with --inventory"))
    return str(found[0])
