"""Validates the fleet file's `endpoint` (one port for all models) and `keys` (named API keys) against its services."""

from __future__ import annotations

from collections.abc import Iterable

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec.fleet_file import FleetFile
from gaudi_fleet.spec.locations import Diagnostics, Location, quoted
from gaudi_fleet.spec.model import Fleet
from gaudi_fleet.spec.yaml_reader import Null


def check_references(file: FleetFile, root: Location, report: Diagnostics) -> None:
    """Refuse an alias or a key that names an unknown service, and two keys that have the same hash."""

    def check(services: Iterable[str], location: Location) -> None:
        for index, name in enumerate(services):
            if name not in file.services:
                report.refuse(location / index, f"{quoted(name)} is not a service", suggest(name, file.services))

    for alias, services in file.endpoint.aliases.items() if file.endpoint else ():
        check(services, root / "endpoint" / "aliases" / alias)
    owners: dict[str, str] = {}
    for name, key in file.keys.items():
        listed = root / "keys" / name / "services"
        check(key.services or (), listed)
        if isinstance(listed.node.value, Null):  # Removing a key's last service must not give it access to all of them.
            report.refuse(listed, "has no value", "list the services, or remove this line to allow all of them")
        if key.sha256 and (first := owners.setdefault(key.sha256, name)) != name:
            report.refuse(root / "keys" / name / "sha256", f"is also the hash of {first}", "give each name its own key")


def note_surprises(fleet: Fleet, root: Location, report: Diagnostics) -> None:
    """Note a service that no key may use, and a name that the endpoint can give to only one of several services."""
    for name, service in fleet.services.items():
        if fleet.keys and not service.api_keys and not any(key.may_use(name) for key in fleet.keys.values()):
            report.note(root / "services" / name, "no key may use it", "add it to a key's `services`")
    if not fleet.endpoint:
        return
    for model, services in fleet.models.items():
        if len(services) > 1 and model not in fleet.endpoint.aliases:
            shared = f"{' and '.join(services)} answer to {quoted(model)}, and the first with a replica gets it"
            report.note(root / "endpoint", shared, "clients can choose by the service's name")
