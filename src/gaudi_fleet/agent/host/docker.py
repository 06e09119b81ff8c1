"""Reads the settings and images of the Docker daemon that this host's `docker` client uses.

It asks the default socket directly, because starting the client would cost more than the answer. The client is asked
only if it may have another endpoint, or if nothing listens on that socket.
"""

from __future__ import annotations

import json
import os
import socket
from pathlib import Path
from typing import Any

from .. import process
from ..errors import HostError
from ..model.survey import Docker
from ..text import last_lines
from . import disks, network

SOCKET = "/var/run/docker.sock"
TIMEOUT = 20
# This entry of DriverStatus means that Docker keeps its images in containerd's store.
CONTAINERD_STORE = ["driver-type", "io.containerd.snapshotter.v1"]


def survey() -> Docker:
    """Return the running daemon's runtimes and folders, or why it does not answer."""
    try:
        info = _get("/info", ("info",))
    except HostError as error:
        return Docker(error=str(error))
    containerd_root = disks.containerd_root() if CONTAINERD_STORE in (info.get("DriverStatus") or ()) else ""
    return Docker(runtimes=tuple(info["Runtimes"]), root=info["DockerRootDir"], containerd_root=containerd_root)


def repo_digests(ref: str) -> list[str]:
    """Return the NAME@DIGEST references that Docker has for an image. There are none if it cannot show the image."""
    try:
        return _get(f"/images/{ref}/json", ("image", "inspect", ref))["RepoDigests"] or []
    except HostError:
        return []


def config_folder() -> Path:
    """Return the folder in which the `docker` client keeps its settings."""
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def _get(path: str, command: tuple[str, ...]) -> Any:
    """Return Docker's answer at this path of its API, or else from the client's `command`, which prints the same."""
    has_other_endpoint = {"DOCKER_HOST", "DOCKER_CONTEXT"} & set(os.environ) or (config_folder() / "contexts").exists()
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(TIMEOUT)
        if has_other_endpoint or daemon.connect_ex(SOCKET):
            return _ask_client(command)
        return _ask_socket(daemon, path)


def _ask_client(command: tuple[str, ...]) -> Any:
    done = process.attempt("docker", *command, "--format={{json .}}", timeout=TIMEOUT)
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        answer = {}
    # Without a daemon, `docker info` still prints its own half. Some versions put the error there, and exit with 0.
    if done.returncode or not answer or answer.get("ServerErrors"):
        raise HostError(" ".join(answer.get("ServerErrors") or ()) or last_lines(done.stderr) or "no answer")
    return answer


def _ask_socket(daemon: socket.socket, path: str) -> Any:
    try:
        status, body = network.http_get(daemon, path)
        answer = json.loads(body)
    except TimeoutError as error:
        raise HostError(f"no answer within {TIMEOUT} s") from error
    except OSError as error:
        raise HostError(f"{SOCKET}: {error.strerror}") from error
    except ValueError as error:
        raise HostError(f"{SOCKET}: the reply is cut short, or is not Docker's") from error
    if status != 200:
        raise HostError(answer.get("message") or f"status {status}")
    return answer
