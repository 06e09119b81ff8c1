"""Reads a host's real name and its jump hosts from ssh_config, and connects through those jump hosts.

pyinfra 3.10 reads the file, but follows only the simplest ProxyJump. It drops the tunnel of a jump host that has a jump
host of its own, asks one jump host for the next by its alias, and takes `none` for a host.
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
    """Return the servers through which OpenSSH would reach a host, ending with the host itself."""
    hops = [_hop(alias, port, None, config_file)]
    # As in OpenSSH, only the first jump host in a list has its own ProxyJump followed.
    while jumps := _jumps(_settings(hops[0].alias, config_file)):
        earlier = [_parse_jump(jump, config_file) for jump in jumps]
        if earlier[0] in hops:
            raise paramiko.SSHException(f"ProxyJump leads back to {earlier[0].alias}; give that host `ProxyJump none`")
        hops = [*earlier, *hops]
    return hops


def proxy_command(alias: str, config_file: str | None) -> str | None:
    return _settings(alias, config_file).get("proxycommand")


def take_over_jumps() -> None:
    """Make every SSH connection that pyinfra opens in this process follow `route`."""
    ssh.SSHClient = JumpingClient  # type: ignore[attr-defined]
    client.get_ssh_config = _WithoutJumps


class JumpingClient(client.SSHClient):
    """pyinfra's SSH client, with a tunnel through each jump host in turn."""

    _jumps: tuple[client.SSHClient, ...] = ()

    def close(self) -> None:
        super().close()
        for jump in reversed(self._jumps):
            jump.close()

    def connect(self, hostname: str, *args: Any, **kwargs: Any) -> None:
        config_file, timeout = kwargs.get("_pyinfra_ssh_config_file"), kwargs.get("timeout")
        hops = route(hostname, kwargs.get("port"), config_file)
        tunnel: dict[str, Any] = {}
        for hop, following in pairwise(hops):
            jump = client.SSHClient()
            self._jumps += (jump,)
            jump_timeout = int(_settings(hop.alias, config_file).get("connecttimeout") or 0) or timeout
            jump.connect(
                hop.alias,
                _pyinfra_ssh_config_file=config_file,
                port=hop.port,
                username=hop.user,
                timeout=jump_timeout,
                **tunnel,
            )
            tunnel = {"sock": jump.gateway(hop.hostname, hop.port, following.hostname, following.port, timeout)}
        super().connect(hostname, *args, **{**tunnel, **kwargs})  # type: ignore[no-untyped-call]


class _WithoutJumps:
    """ssh_config with ProxyJump hidden, so that pyinfra makes no jumps of its own."""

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
    """Parse a jump host: [USER@]HOST[:PORT], which may be written as an ssh:// address."""
    user, _, address = jump.strip().removeprefix("ssh://").rpartition("@")
    if address.count(":") > 1 and not address.startswith("["):  # a bare IPv6 address
        return _hop(address, None, user, config_file)
    port = urlsplit(f"//{address}").port
    return _hop((address.rpartition(":")[0] if port else address).strip("[]"), port, user, config_file)


def _hop(alias: str, port: int | None, user: str | None, config_file: str | None) -> Hop:
    settings = _settings(alias, config_file)
    return Hop(
        alias, settings.get("hostname", alias), int(port or settings.get("port", 22)), user or settings.get("user")
    )
