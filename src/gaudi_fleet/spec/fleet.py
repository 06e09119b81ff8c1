"""Loads the fleet file (YAML that lists the services) and its recipes into a `Fleet`.

It finds every problem in one pass.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.errors import suggest
from gaudi_fleet.spec import endpoint_checks, packs, recipes, versions, yaml_reader
from gaudi_fleet.spec.fleet_file import (
    CanaryEntry,
    EngineEntry,
    FleetFile,
    ImageEntry,
    KeyEntry,
    SecretEntry,
    ServiceEntry,
)
from gaudi_fleet.spec.launch import Engine, resolve
from gaudi_fleet.spec.locations import Diagnostics, Location, display_path, quoted
from gaudi_fleet.spec.model import (
    Canary,
    Downloads,
    Endpoint,
    Fleet,
    Image,
    Key,
    Provision,
    RegistryLogin,
    Secret,
    Service,
    Verified,
    Weights,
)
from gaudi_fleet.spec.overrides import overlay
from gaudi_fleet.spec.validation import InvalidValue, validate


def load_fleet(path: Path) -> Fleet:
    """Read a fleet file and its recipes. Raise InputError with every problem, each with its file and line."""
    report, missing = Diagnostics(), Diagnostics()
    root = yaml_reader.read(Path(os.path.abspath(path)), report)
    fleet = _Reader(root, report, missing).fleet() if root else None
    if not fleet or report.problems:
        report.problems |= missing.problems
        raise report.error()
    return fleet


class _Reader:
    """Builds the Fleet from a parsed fleet file.

    Validating the whole file reports its wrong keys. If that fails, each image and service is validated alone, so that
    an error in one does not hide the deeper problems of another.
    """

    def __init__(self, root: Location, report: Diagnostics, missing: Diagnostics) -> None:
        self.root = root
        self.report = report
        self.missing = missing
        self.folders = [root.file.parent, root.file.parent.parent]  # the inventory's, then the project's
        self.collections = list(self.recipe_paths())
        self.read_recipe = functools.cache(lambda path: recipes.read(path, report))
        self.pack = functools.cache(lambda name: packs.named(name, self.folders))
        self.labels = [label for label, _ in (root / "images").entries()]
        self.images: dict[str, Image] = {}
        self.ports: dict[int, Location] = {}

    def fleet(self) -> Fleet | None:
        file = validate(FleetFile, self.root, self.report)
        for label, location in (self.root / "images").entries():
            if image := self.image(label, location, file.images[label] if file else None):
                self.images[label] = image
        if file and file.endpoint:
            self.ports[file.endpoint.port] = self.root / "endpoint"
        services = {
            name: self.service(name, location, file.services[name] if file else None)
            for name, location in (self.root / "services").entries()
        }
        certificate, ca_file = (
            self.file(self.root / "tls" / "certificate"),
            self.file(self.root / "downloads" / "ca_file"),
        )
        if not file:
            return None
        endpoint_checks.check_references(file, self.root, self.report)
        login, weights = file.registry_login, file.weights
        token = self.secret(weights.token) if weights.token else None
        fleet = Fleet(
            name=file.name,
            path=self.root.file,
            images=self.images,
            services={name: service for name, service in services.items() if service},
            registry_login=RegistryLogin(login.user, self.secret(login.password)) if login else None,
            weights=Weights(weights.path, weights.shared, weights.endpoint, token),
            downloads=Downloads(file.downloads.parallel, file.downloads.proxy, ca_file),
            provision=Provision(**vars(file.provision)),
            certificate=certificate,
            allow_from=file.allow_from,
            state_hosts=file.state_hosts,
            timers=Timers(**vars(file.timers)),
            missing_files=tuple(self.missing.problems),
            endpoint=Endpoint(**vars(file.endpoint)) if file.endpoint else None,
            keys={name: self.key(entry) for name, entry in file.keys.items()},
        )
        endpoint_checks.note_surprises(fleet, self.root, self.report)
        return replace(fleet, notes=tuple(self.report.notes))

    def recipe_paths(self) -> Iterator[Path]:
        """Yield the folders under `recipe_paths`. A value of the wrong shape is reported with the other keys."""
        location = self.root / "recipe_paths"
        for index in range(len(location.node.value) if isinstance(location.node.value, list) else 0):
            if typed := _path_at(location / index):
                try:
                    yield recipes.collection(typed, self.folders)
                except InvalidValue as wrong:
                    self.report.refuse(location / index, *wrong.args)

    def image(self, label: str, location: Location, entry: ImageEntry | None) -> Image | None:
        entry = entry or validate(ImageEntry, location, Diagnostics())
        declared = (location / "version").node.value
        version = versions.parse(str(declared)) or versions.parse(label)
        if version:
            # A wrong reference has been reported already. The version is enough to check the image's services.
            entry = entry or ImageEntry.model_construct(ref="")
            return Image(label, entry.ref, version, entry.allow_gaudi_sw, entry.allow_version, entry.allow_port)
        if not declared or isinstance(declared, yaml_reader.Null):
            self.report.refuse(location, "the label is not a vllm-gaudi version", "write {ref: ..., version: v0.30.0}")
        return None

    def service(self, name: str, location: Location, entry: ServiceEntry | None) -> Service | None:
        entry = entry or validate(ServiceEntry, location, Diagnostics())
        if not _is_given(location / "port") and not _is_given(self.root / "endpoint") and location.entries():
            self.report.refuse(location / "port", "is missing", "add it, or give the fleet an `endpoint`")
        if entry and entry.port and (first := self.ports.setdefault(entry.port, location)) is not location:
            taken = f"{entry.port} is also the port of {first.keys[-1]}, on line {(first / 'port').node.line}"
            self.report.refuse(location / "port", taken, "give each service its own")
        engine_entry = entry or validate(EngineEntry, location, Diagnostics())
        resolved = self.engine(engine_entry, location) if engine_entry else None
        if not entry or not resolved:
            return None
        engine, verified = resolved
        step = engine.suite.subject.step_seconds
        allows_longer = step > Timers.stall_restart and not _is_given(self.root / "timers" / "stall_restart")
        return Service(
            name=name,
            where=location.where,
            recipe=entry.recipe,
            verified=verified,
            image=self.images[entry.image],
            launch=replace(engine.launch, front_door=any(_is_given(self.root / key) for key in ("endpoint", "keys"))),
            probes=engine.suite,
            reference=engine.reference,
            replicas=entry.replicas,
            port=entry.port,
            hosts=entry.hosts,
            revision=entry.revision,
            routing=entry.routing,
            api_keys=tuple(map(self.secret, entry.api_keys)),
            max_unavailable=_max_unavailable(entry.max_unavailable, entry.replicas),
            allow_downtime=entry.allow_downtime,
            start_timeout=entry.start_timeout,
            drain_timeout=entry.drain_timeout,
            extra_files=entry.extra_files,
            max_queued=entry.max_queued,
            standby=entry.standby,
            stall_restart=step if allows_longer else None,
            canary=_canary(entry.canary) if entry.canary else None,
        )

    def engine(self, entry: EngineEntry, location: Location) -> tuple[Engine, Verified] | None:
        """Resolve what a service's engine runs, from its recipe, its image, its fix pack and its overrides."""
        if entry.image not in self.labels:
            next_step = suggest(entry.image, self.labels) if self.labels else "add it there"
            self.report.refuse(location / "image", f"{quoted(entry.image)} is not a label under `images`", next_step)
        try:
            recipe = self.read_recipe(recipes.find(entry.recipe, self.folders, self.collections))
        except InvalidValue as wrong:
            self.report.refuse(location / "recipe", *wrong.args)
            recipe = None
        try:
            pack = self.pack(entry.fixes.pack)
        except InvalidValue as wrong:
            self.report.refuse(location / "fixes" / "pack", *wrong.args)
            return None
        if not recipe or entry.image not in self.images:
            return None
        is_collected = any(map(recipe.location.file.is_relative_to, self.collections))
        if is_collected and not recipe.file.fleet.rules and entry.recipe in recipes.recipes_in(recipes.SHIPPED):
            what = f"{display_path(recipe.location.file)} is used, and not gaudi-fleet's own recipe of that id"
            self.report.note(location / "recipe", what, "it lacks that one's rules and its choice of probes")
        merged = overlay(recipe, entry, location, self.images[entry.image].version, self.report)
        return resolve(merged, pack, self.report, pack_report=self.report), recipe.verified

    def file(self, location: Location) -> Path | None:
        """Resolve a path on the controller. A missing file is recorded apart, since most commands do not need it."""
        if not (typed := _path_at(location)):
            return None
        path = recipes.locate(typed, self.folders)
        if not os.path.isfile(path):
            self.missing.refuse(
                location, f"there is no file {quoted(display_path(path))}", "paths start at this file's folder"
            )
        return path

    def key(self, entry: KeyEntry) -> Key:
        secret = self.secret(entry.secret) if entry.secret else None
        return Key(secret, entry.sha256, entry.services, entry.requests_per_minute, entry.concurrent)

    def secret(self, entry: SecretEntry) -> Secret:
        """Resolve the paths in a secret's source. The secret itself is not read."""
        if entry.command:
            program, *arguments = entry.command
            return Secret(
                command=(str(recipes.locate(program, self.folders)) if "/" in program else program, *arguments)
            )
        return Secret(file=recipes.locate(entry.file, self.folders)) if entry.file else Secret(env=entry.env)


def _path_at(location: Location) -> str | None:
    """Return the text at a location if it could be a path. Validation reports whatever else is there."""
    typed = location.node.value
    return typed if isinstance(typed, str) and not isinstance(typed, yaml_reader.Null) and "\0" not in typed else None


def _is_given(location: Location) -> bool:
    """Whether a key is in the file and is not empty, whether or not its value is valid."""
    return bool(location.node.value) and not isinstance(location.node.value, yaml_reader.Null)


def _canary(entry: CanaryEntry) -> Canary:
    """Convert a service's `canary` entry. With `promote: manual`, there is no bake time unless the file gives one."""
    pauses = entry.promote == "manual"
    by_default = 0 if pauses else Canary.bake
    return Canary(by_default if entry.bake is None else entry.bake, entry.share, pauses)


def _max_unavailable(typed: str, replicas: int) -> int:
    """Convert `max_unavailable` to a number of replicas. A percentage is rounded down, to at least 1."""
    return max(1, replicas * int(typed[:-1]) // 100) if typed.endswith("%") else int(typed)
