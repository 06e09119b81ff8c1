"""Resolves an image tag to its digest with the Docker SDK, through this machine's Docker or a host's.

The Docker daemon asks the registry, so its certificates and proxy settings apply, and nothing is pulled.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import docker
import gevent
import paramiko
import urllib3
from docker import auth
from docker.errors import APIError, DockerException
from docker.transport.unixconn import UnixHTTPAdapter
from docker.utils.config import load_general_config

from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.host.docker_login import stored_credentials
from gaudi_fleet.agent.model.image import Login, registry_of
from gaudi_fleet.agent.text import last_lines
from gaudi_fleet.remote.link import Link

TIMEOUT = 60
READY = "gaudi-fleet: Docker follows"
# The SDK lets Python's own errors through when config.json or a credential helper's answer has the wrong shape.
CONFIG_ERRORS = (DockerException, ValueError, LookupError, AttributeError, TypeError)


def pin(ref: str, login: Login | None, link: Link | None) -> str:
    """Return `ref` with its current digest in place of its tag, asking the Docker at `link`, or else this machine's."""
    with _ignoring_damaged_config():
        if login:
            credentials: Mapping[str, str] = {"username": login.user, "password": login.password}
        else:
            credentials = link.call(stored_credentials, registry_of(ref)) if link else _local_credentials(ref)
        try:
            with gevent.Timeout(2 * TIMEOUT, TimeoutError("timed out")), _connect(link) as client:
                digest = client.inspect_distribution(ref, dict(credentials))["Descriptor"]["digest"]
        except APIError as error:
            why = " ".join(str(error.explanation).split())
            next_step = "check the name and the login, and push it first"
            raise HostError(f"the registry does not give {ref} ({why}); {next_step}") from error
        except (DockerException, OSError, KeyError) as error:
            raise HostError(f"Docker does not say what {ref} is: {_root_cause(error)}") from error
    return f"{repository_of(ref)}@{digest}"


def repository_of(ref: str) -> str:
    """Strip the tag and the digest. A colon before the last slash belongs to the registry's port."""
    path, slash, name = ref.partition("@")[0].rpartition("/")
    return f"{path}{slash}{name.partition(':')[0]}"


def _connect(link: Link | None) -> docker.APIClient:
    try:
        return _HostClient(link) if link else docker.from_env(timeout=TIMEOUT, use_ssh_client=True).api
    except DockerException as error:
        why = _root_cause(error) if link else f"cannot connect to its daemon ({_root_cause(error)})"
        raise HostError(f"Docker does not answer: {why}") from error


def _local_credentials(ref: str) -> Mapping[str, str]:
    """Return this user's `docker login` for the image. A failing helper gives none, since the image may be public."""
    try:
        with gevent.Timeout(TIMEOUT, TimeoutError), warnings.catch_warnings(action="ignore"):
            registry, _ = auth.resolve_repository_name(ref)
            return auth.load_config().resolve_authconfig(registry) or {}
    except (*CONFIG_ERRORS, TimeoutError):
        return {}


@contextlib.contextmanager
def _ignoring_damaged_config() -> Iterator[None]:
    """Hide a damaged config.json from the SDK, which cannot start with one. The Docker CLI ignores it too."""
    with contextlib.ExitStack() as stack:
        try:
            load_general_config().get("proxies", {})
            auth.load_config()
        except CONFIG_ERRORS:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            Path(folder, "config.json").write_text("{}")
            stack.enter_context(mock.patch.dict(os.environ, DOCKER_CONFIG=folder))
        yield


def _root_cause(error: BaseException) -> BaseException:
    """Unwrap the layers of the SDK, requests and urllib3, whose messages nest each other."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


class _HostClient(docker.APIClient):
    """A client of a host's Docker. The SDK's own `ssh://` knows neither the inventory's SSH settings nor its sudo."""

    def __init__(self, link: Link) -> None:
        self._adapter = _HostAdapter(link)
        super().__init__(timeout=TIMEOUT)

    def get_adapter(self, url: str) -> UnixHTTPAdapter:
        return self._adapter


class _HostAdapter(UnixHTTPAdapter):
    """Sends each request down a new SSH channel, in place of a Unix socket."""

    def __init__(self, link: Link) -> None:
        super().__init__("unused")
        self._link = link

    def get_connection(self, url: str | bytes, proxies: Any = None) -> Any:
        pool = urllib3.HTTPConnectionPool("docker", link=self._link)
        pool.ConnectionCls = _DialStdioConnection
        return pool


class _DialStdioConnection(urllib3.connection.HTTPConnection):
    """HTTP over `docker system dial-stdio`, which joins its standard input and output to the daemon's socket."""

    def __init__(self, link: Link, **options: Any) -> None:
        super().__init__(**options)
        self._link = link

    def connect(self) -> None:
        # dial-stdio would fail only in the middle of a request, so `docker version` first tests the daemon.
        command = f"docker version >/dev/null && echo {READY} && exec docker system dial-stdio"
        try:
            channel = self._link.start_as_root(command)
        except (paramiko.SSHException, EOFError) as error:
            raise ConnectionError from error
        channel.settimeout(TIMEOUT)
        # Login scripts may print before the command does. Docker itself sends nothing until it is asked.
        if not any(READY.encode() in line for line in channel.makefile("rb")):
            raise ConnectionError(last_lines(channel.makefile_stderr("rb").read().decode(errors="replace"), 1))
        self.sock = channel
