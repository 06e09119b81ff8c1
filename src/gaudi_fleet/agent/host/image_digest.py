"""From a tag to its digest. Docker asks the registry, so its certificates and proxy hold, and nothing is pulled."""

from __future__ import annotations

import base64
import http.client
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import Any

from .. import process, text
from ..errors import HostError
from ..model.image import Login, registry_of
from ..rpc.calls import query

TIMEOUT = 60


@query
def pin(ref: str, login: Login | None) -> str:
    if (done := process.attempt("docker", "version", "--format={{.Server.Version}}", timeout=20)).returncode:
        raise HostError(f"Docker does not answer: {text.last_lines(done.stderr, 1)}")
    credentials = {"username": login.user, "password": login.password} if login else _stored(registry_of(ref))
    headers = {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(credentials).encode()).decode()}
    try:
        answer = _ask_docker(f"/distribution/{ref}/json", headers)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise HostError(f"Docker does not say what {ref} is: {error}") from error
    if "Descriptor" not in answer:
        why = " ".join(str(answer.get("message")).split())
        raise HostError(f"the registry does not give {ref} ({why}); check the name and the login, and push it first")
    return f"{repository_of(ref)}@{answer['Descriptor']['digest']}"


def repository_of(ref: str) -> str:
    """A colon before the last slash is a registry's port."""
    path, slash, name = ref.partition("@")[0].rpartition("/")
    return f"{path}{slash}{name.partition(':')[0]}"


def _ask_docker(path: str, headers: dict[str, str]) -> Any:
    """The CLI has no command for this, but lends its way to the daemon, whatever DOCKER_HOST or the context say."""
    ours, theirs = socket.socketpair()
    with (
        ours,
        theirs,
        subprocess.Popen(("docker", "system", "dial-stdio"), stdin=theirs.fileno(), stdout=theirs.fileno()) as relay,
    ):
        try:
            theirs.close()
            ours.settimeout(TIMEOUT)
            connection = http.client.HTTPConnection("docker")
            connection.sock = ours
            connection.request("GET", path, headers=headers)
            return json.load(connection.getresponse())
        finally:
            relay.kill()


def _stored(registry: str) -> dict[str, str]:
    """What `docker login` has left, in its file or with a credential helper."""
    try:
        config = json.loads(
            Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json").read_bytes()
        )
        if helper := config.get("credHelpers", {}).get(registry) or config.get("credsStore"):
            found = json.loads(process.attempt(f"docker-credential-{helper}", "get", stdin=registry).stdout)
            user, secret = found["Username"], found["Secret"]
        else:
            user, _, secret = base64.b64decode(config["auths"][registry]["auth"]).decode().partition(":")
    except (OSError, ValueError, LookupError, AttributeError, TypeError):  # Docker ignores a damaged file too
        return {}
    return {"identitytoken": secret} if user == "<token>" else {"username": user, "password": secret}
