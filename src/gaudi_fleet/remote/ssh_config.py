"""What the user's ssh_config says of a host: its real name, and the jump hosts on the way to it.

pyinfra 3.10 reads the file, but follows only the simplest ProxyJump. It drops the tunnel of a jump host that has a jump
host of its own, asks one jump host for the next by its alias, and takes `none` for a host. So the jumps are made here.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

import paramiko
from pyinfra.connectors import ssh
from pyinfra.connectors.sshuserclient import client
from pyinfra.connectors.sshuserclient.client import get_ssh_config


@dataclass(frozen=True)
class Hop:
    """One SSH server on the way to a host, or the host itself."""

    alias: str  # as it was written, which is what ssh_config is searched for
    hostname: str
    port: int
    user: str | None


def route(alias: str, port: int | None, config_file: str | None) -> list[Hop]:
    """The servers through which OpenSSH would reach a host, ending with the host itself."""
    hops = [_hop(alias, port, None, config_file)]
    # Of a list of jump hosts, only the first is reached as its own settings say.
    while jumps := _jumps(_settings(hops[0].alias, config_file)):
        earlier = [_parse_jump(jump, config_file) for jump in jumps]
        if earlier[0] in hops:
            raise paramiko.SSHException(f"ProxyJump leads back to {earlier[0].alias}; give that host `ProxyJump none`")
        hops = [*earlier, *hops]
    return hops


def proxy_command(alias: str, config_file: str | None) -> str | None:
    return _settings(alias, config_file).get("proxycommand")


def take_over_jumps() -> None:
    """Have every SSH connection of pyinfra's in this process follow `route`."""
    ssh.SSHClient = JumpingClient  # type: ignore[attr-defined]
    client.get_ssh_config = _WithoutJumps


class JumpingClient(client.SSHClient):
    def connect(self, hostname: str, *args: Any, **kwargs: Any) -> None:
        config_file, timeout = kwargs.get("_pyinfra_ssh_config_file"), kwargs.get("timeout")
        hops = route(hostname, kwargs.get("port"), config_file)
        tunnel: dict[str, Any] = {}
        for hop, following in pairwise(hops):
            jump = client.SSHClient()
            patience = int(_settings(hop.alias, config_file).get("connecttimeout") or 0) or timeout
            jump.connect(
                hop.alias,
                _pyinfra_ssh_config_file=config_file,
                port=hop.port,
                username=hop.user,
                timeout=patience,
                **tunnel,
            )
            tunnel = {"sock": jump.gateway(hop.hostname, hop.port, following.hostname, following.port, timeout)}
        super().connect(hostname, *args, **{**tunnel, **kwargs})  # type: ignore[no-untyped-call]


class _WithoutJumps:
    """The file as pyinfra is to see it, so that it makes no jumps of its own."""

    def __init__(self, config_file: str | None = None) -> None:
        self._config_file = config_file

    def lookup(self, alias: str) -> dict[str, Any]:
        return {key: value for key, value in _settings(alias, self._config_file).items() if key != "proxyjump"}


def _settings(alias: str, config_file: str | None) -> dict[str, Any]:
    config = get_ssh_config(config_file)
    found = config.lookup(alias) if config else {}
    return {key: value for key, value in found.items() if value is not None}  # `ProxyCommand none` is read as None


def _jumps(settings: dict[str, Any]) -> list[str]:
    jumps = settings.get("proxyjump", "none")
    return [] if "proxycommand" in settings or jumps.lower() == "none" else jumps.split(",")


def _parse_jump(jump: str, config_file: str | None) -> Hop:
    """A jump host is [USER@]HOST[:PORT], which may be written as an ssh:// address."""
    user, _, place = jump.strip().removeprefix("ssh://").rpartition("@")
    if place.count(":") > 1 and not place.startswith("["):  # a bare IPv6 address
        return _hop(place, None, user, config_file)
    port = urlsplit(f"//{place}").port
    return _hop((place.rpartition(":")[0] if port else place).strip("[]"), port, user, config_file)


def _hop(alias: str, port: int | None, user: str | None, config_file: str | None) -> Hop:
    settings = _settings(alias, config_file)
    return Hop(
        alias, settings.get("hostname", alias), int(port or settings.get("port", 22)), user or settings.get("user")
    )
