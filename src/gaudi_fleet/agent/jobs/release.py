"""Writes and checks the folder of a release (one version of a service) on a host: its launch script and vLLM patches.

The folder appears once its checks pass, and changes again only if a damaged file is repaired.
"""

from __future__ import annotations

import base64
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import paths, store, text
from ..errors import HostError
from ..host import containers, releases
from ..host.weights import COMPLETE
from ..model.replica import Release
from ..rpc import job_runner
from ..rpc.calls import job

BOS_STEP = "gemma4-bos-tokenizer"
LIST_ABSENT = "import os, sys; print(*(path for path in sys.argv[1:] if not os.path.exists(path)), sep=', ')"


@dataclass(frozen=True)
class ExternalFiles:
    """What a release needs in its container that we do not put there."""

    weights: str | None = None  # A folder of weights that were prepared by hand.
    port_files: tuple[str, ...] = ()  # Paths below $COOKBOOK that an image with a model's add-on code has.


NOTHING = ExternalFiles()


@job
def stage(release: Release, launch: str, cookbook: Mapping[str, str], provided: ExternalFiles = NOTHING) -> None:
    """Write and check a release. `launch` is its launch.sh, and `cookbook` has the files under $COOKBOOK, in base64."""
    folder, draft = paths.RELEASES / release.id, paths.RELEASES / f".draft-{release.id}"
    if not any(releases.damage(release.id)):
        return
    shutil.rmtree(draft, ignore_errors=True)
    try:
        (draft / "cookbook").mkdir(parents=True)
        for name, encoded in cookbook.items():
            content = base64.b64decode(encoded)
            store.write(draft / "cookbook" / name, content, 0o755 if content.startswith(b"#!") else 0o644)
        store.write(draft / "launch.sh", launch.encode())
        releases.save(draft, release)
        _check(release, draft, provided)
        _put_in_place(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _put_in_place(draft: Path, folder: Path) -> None:
    """Rename the draft folder into place, or repair an existing folder file by file, since it may be mounted."""
    if not folder.exists():
        draft.rename(folder)
        return
    (folder / "cookbook").mkdir(exist_ok=True)
    files = [path for path in draft.rglob("*") if path.is_file()]
    for path in sorted(files, key=lambda path: path == draft / "release.json"):
        place = folder / path.relative_to(draft)
        place.parent.mkdir(parents=True, exist_ok=True)
        path.replace(place)


def _check(release: Release, draft: Path, provided: ExternalFiles) -> None:
    """Check the mounts, weights, files and fixes in containers with no cards, before any replica is stopped."""
    sources = [mount.partition(":")[0] for mount in release.mounts]
    # Docker would silently create an empty folder for a mount whose source is missing.
    if missing := [source for source in sources if not Path(source).exists()]:
        raise HostError(f"{', '.join(missing)}: not on this host; create it, or change `mounts`")
    options = ["--net=none", *(f"--volume={volume}" for volume in containers.release_volumes(release, draft))]

    # If neither the hub nor the operator provides the weights, a `setup` line may be what creates them.
    weights = provided.weights or (release.folder if release.weights or not release.setup else None)
    if weights:
        job_runner.report("checking the weights")
        request = json.dumps({"folder": weights})
        done = containers.python(release.image, *containers.script("fetch_weights"), options=options, stdin=request)
        if done.returncode:
            again = f"; delete {release.weights}/{COMPLETE} to have them fetched again" if release.weights else ""
            raise HostError(text.last_lines(done.stderr, 1) + again)

    if provided.port_files:
        job_runner.report("looking for the port's files")
        wanted = (f"{paths.IN_COOKBOOK}/{path}" for path in provided.port_files)
        done = containers.python(release.image, "-c", LIST_ABSENT, *wanted, options=options)
        if done.returncode:
            raise HostError(f"the image's python3 does not run: {text.last_lines(done.stderr)}")
        if absent := done.stdout.strip():
            raise HostError(f"the image has no {absent}; build its port from the checkout that the recipe is from")

    if release.driver_args:
        job_runner.report("trying the fixes")
        driver = f"{paths.IN_COOKBOOK}/fixes/apply_all.py"
        done = containers.python(release.image, driver, *release.driver_args, options=options)
        if done.returncode:
            raise HostError(f"the fixes do not fit this image: {containers.why_fixes_failed(done)}")

    if BOS_STEP in release.fixes and weights == release.folder:
        step = f"{paths.IN_COOKBOOK}/fixes/{BOS_STEP}/apply.py"
        done = containers.python(release.image, step, release.folder, "/tmp/trial-tokenizer", options=options)
        if done.returncode:
            raise HostError(f"{BOS_STEP} fails on these weights: {text.last_lines(done.stderr or done.stdout)}")
