"""Supplies secrets to `heal` and `promote`, which work from the stored deployment record, where secrets are blank.

These commands must work even if they cannot read the secrets that the operator's fleet file names.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from gaudi_fleet.agent.host.weights import Hub
from gaudi_fleet.agent.model.applied import Applied
from gaudi_fleet.agent.model.image import Login, registry_of
from gaudi_fleet.errors import InputError
from gaudi_fleet.render.haproxy import Credentials
from gaudi_fleet.run.secrets import Secrets
from gaudi_fleet.spec.model import Fleet


class KeptSecrets(Secrets):
    """Secrets that leave the balancers' keys and certificate as they are. Downloads use the checkout's, if readable."""

    def __init__(self, deployed: Fleet, applied: Applied, checkout: Fleet | None) -> None:
        super().__init__(_with_logins_of(checkout, deployed))
        self._applied = applied

    @cached_property
    def credentials(self) -> Credentials:
        certificate = "a placeholder" if self._fleet.certificate else None
        return Credentials(certificate, named={name: name for name in self._fleet.keys}, kept=self._applied)

    @cached_property
    def login(self) -> Login | None:
        try:
            return super().login
        except InputError:
            return None

    @cached_property
    def hub(self) -> Hub:
        try:
            return super().hub
        except InputError:
            return Hub(self._fleet.weights.endpoint, None, self._fleet.downloads.proxy, self.ca)

    @cached_property
    def ca(self) -> str | None:
        try:
            return super().ca
        except InputError:
            return None


def _with_logins_of(checkout: Fleet | None, deployed: Fleet) -> Fleet:
    """Take the sources of secrets from the checkout, unless an edit means them for another hub or registry."""

    def registries(fleet: Fleet) -> set[str]:
        return {registry_of(service.image.ref) for service in fleet.services.values()}

    login = checkout.registry_login if checkout and registries(deployed) <= registries(checkout) else None
    token = checkout.weights.token if checkout and checkout.weights.endpoint == deployed.weights.endpoint else None
    return replace(
        deployed,
        registry_login=login,
        weights=replace(deployed.weights, token=token),
        downloads=replace(deployed.downloads, ca_file=checkout.downloads.ca_file if checkout else None),
    )
