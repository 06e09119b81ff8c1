"""Builds a service's release (its image, weights, environment, vLLM flags and patches), and hashes it to get its id."""

from __future__ import annotations

import hashlib
from dataclasses import fields, replace

from gaudi_fleet.agent.model.file import short_hash
from gaudi_fleet.agent.model.mounts import mount_of
from gaudi_fleet.agent.model.replica import Release
from gaudi_fleet.agent.paths import weights_folder
from gaudi_fleet.render.launch import command_of, counter_of
from gaudi_fleet.spec.model import Launch, Service, Weights, expand

# `Release` had these fields in format 1. Every id that a host holds is a hash of them, so the list never changes.
ALWAYS_HASHED = (
    "id", "image", "model", "folder", "commit", "weights", "cards",
    "env", "setup", "args", "mounts", "fixes", "driver_args", "files",
)  # fmt: skip


def release_of(service: Service, weights: Weights, commit: str | None) -> Release:
    """Return a service's release at this commit of its model. The commit is None for a model in a host's folder."""
    launch, command = service.launch, command_of(service.launch)
    folder = expand(command.folder, command.env)
    release = Release(
        id="",
        image=service.image.ref,
        model=launch.model,
        folder=folder,
        commit=commit,
        weights=weights_folder(weights.path, launch.model, commit) if commit else None,
        cards=launch.cards,
        env=command.env,
        setup=launch.setup,
        args=tuple(expand(word, command.env) for word in command.args),
        mounts=(*launch.mounts, *_model_mount(launch, folder)),
        fixes=launch.fixes,
        driver_args=launch.driver_args,
        files=short_hash({path: hashlib.sha256(content).hexdigest() for path, content in launch.files.items()}),
        counter=hashlib.sha256(counter).hexdigest()[:12] if (counter := counter_of(launch)) else "",
    )
    # The parsed arguments are hashed too, because the variable `$NAME` and the text `$NAME` are spelt alike.
    return replace(release, id=id_of(release, command.folder, command.args))


def id_of(release: Release, *extra: object) -> str:
    """Hash a release. A field added later counts only where it differs from its default, so it restarts no engine."""
    hashed = {
        field.name: getattr(release, field.name)
        for field in fields(release)
        if field.name in ALWAYS_HASHED or getattr(release, field.name) != field.default
    }
    return short_hash([hashed, *extra])


def _model_mount(launch: Launch, folder: str) -> tuple[str, ...]:
    """Return a mount for a model whose id is a folder on the host, unless the service's `mounts` already cover it."""
    return (f"{folder}:{folder}:ro",) if folder == launch.model and not mount_of(folder, launch.mounts) else ()
