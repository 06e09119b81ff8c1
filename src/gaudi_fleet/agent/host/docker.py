"""Reads this host's Docker daemon through its socket. Starting the `docker` client would cost more than the answer."""

from __future__ import annotations

import json
import socket
from typing import Any

from ..errors import HostError
from ..model.survey import Docker
from . import disks, network

SOCKET = "/var/run/docker.sock"
TIMEOUT = 20
# This entry of DriverStatus means that Docker keeps its images in containerd's store.
CONTAINERD_STORE = ["driver-type", "io.containerd.snapshotter.v1"]


def survey() -> Docker:
    """Return the running daemon's runtimes and folders, or why it does not answer."""
    try:
        info = _get("/info")
    except HostError as error:
        return Docker(error=str(error))
    containerd_root = disks.containerd_root() if CONTAINERD_STORE in (info.get("DriverStatus") or ()) else ""
    return Docker(runtimes=tuple(info["Runtimes"]), root=info["DockerRootDir"], containerd_root=containerd_root)


def repo_digests(ref: str) -> list[str]:
    """Return the NAME@DIGEST references that Docker has for an image. There are none if it cannot show the image."""
    try:
        return _get(f"/images/{ref}/json")["RepoDigests"] or []
    except HostError:
        return []


def _get(path: str) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(TIMEOUT)
            daemon.connect(SOCKET)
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
