"""Reads the registry credentials that `docker login` has saved on this host.

The Docker SDK does this for the controller, but cannot read a host's files or run its credential helpers.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping

from .. import process
from ..rpc.calls import query
from .docker import config_folder


@query
def stored_credentials(registry: str) -> Mapping[str, str]:
    """Return the credentials in the form that Docker's API takes. They are empty if there is no usable login."""
    try:
        config = json.loads((config_folder() / "config.json").read_bytes())
        if helper := config.get("credHelpers", {}).get(registry) or config.get("credsStore"):
            found = json.loads(process.attempt(f"docker-credential-{helper}", "get", stdin=registry).stdout)
            user, secret = found["Username"], found["Secret"]
        else:
            user, _, secret = base64.b64decode(config["auths"][registry]["auth"]).decode().partition(":")
    except (OSError, ValueError, LookupError, AttributeError, TypeError):  # Docker ignores a damaged file too.
        return {}
    return {"identitytoken": secret} if user == "<token>" else {"username": user, "password": secret}
