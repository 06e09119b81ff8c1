"""Reads a fleet's secrets on the controller. Each is read once, and only by a run that needs it."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from gaudi_fleet.agent.host.weights import Hub
from gaudi_fleet.agent.model.image import Login
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.render.front_door import sha256
from gaudi_fleet.render.haproxy import Credentials
from gaudi_fleet.spec import reveal
from gaudi_fleet.spec.locations import display_path
from gaudi_fleet.spec.model import Fleet, Secret

CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", re.ASCII)


class Secrets:
    def __init__(self, fleet: Fleet, optional: bool = False) -> None:
        """With `optional`, a secret that cannot be read is "", and `unread` says why."""
        self._fleet, self._optional = fleet, optional
        self.unread: dict[Secret | Path, Problem] = {}

    @cached_property
    def login(self) -> Login | None:
        login = self._fleet.registry_login
        return Login(login.user, self._reveal(login.password)) if login else None

    @cached_property
    def hub(self) -> Hub:
        """The address of the model hub, with the token, proxy and CA bundle that hosts need to download from it."""
        weights, downloads = self._fleet.weights, self._fleet.downloads
        token = self._reveal(weights.token) if weights.token else None
        return Hub(weights.endpoint, token, downloads.proxy, self.ca)

    @cached_property
    def ca(self) -> str | None:
        """The CA bundle's certificates without its comments, which may not be the ASCII that Python's ssl requires."""
        path = self._fleet.downloads.ca_file
        if (text := _read_pem(path, errors="replace")) is None:
            return None
        if not (blocks := CERTIFICATE.findall(text)):
            raise InputError(Problem(str(path), "has no PEM certificate", "convert it with `openssl x509`"))
        return "".join(f"{block}\n" for block in blocks)

    @cached_property
    def credentials(self) -> Credentials:
        services = self._fleet.services.values()
        keys = {
            service.name: [self._reveal(key) for key in service.api_keys] for service in services if service.api_keys
        }
        return Credentials(self._certificate(), keys, self._hashes_of_named_keys())

    def _hashes_of_named_keys(self) -> dict[str, str]:
        hashes: dict[str, str] = {}
        owners: dict[str, str] = {}
        for name, key in self._fleet.keys.items():
            value = self._reveal(key.secret) if key.secret else ""
            hashes[name] = sha256(value) if value else key.sha256 or ""
            if hashes[name] and (first := owners.setdefault(hashes[name], name)) != name:
                what = f"keys.{name}: is the same key as {first}"
                raise InputError(Problem(display_path(self._fleet.path), what, "give each name its own key"))
        return hashes

    @property
    def credentials_unread(self) -> bool:
        """Whether any key or the certificate is only a placeholder."""
        _ = self.credentials
        return any(source != self._fleet.weights.token for source in self.unread)

    def _reveal(self, secret: Secret) -> str:
        return self._attempt(secret, lambda: reveal(secret))

    def _certificate(self) -> str | None:
        path = self._fleet.certificate
        return self._attempt(path, lambda: _read_pem(path) or "") if path else None

    def _attempt(self, source: Secret | Path, read: Callable[[], str]) -> str:
        try:
            return read()
        except InputError as error:
            if not self._optional:
                raise
            self.unread[source] = error.problems[0]
            return ""


def _read_pem(path: Path | None, errors: str = "strict") -> str | None:
    try:
        return path.read_text(errors=errors) if path else None
    except OSError as error:
        raise InputError(Problem(str(path), f"cannot be read: {error.strerror}", "check the file")) from error
    except UnicodeDecodeError:
        raise InputError(Problem(str(path), "is not PEM text", "convert it with `openssl x509`")) from None
