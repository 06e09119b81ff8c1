"""Writes a release's folder on a host. It appears once its checks pass, and changes again only to be mended."""

from __future__ import annotations

import base64
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from .. import paths, store, text
from ..errors import HostError
from ..host import containers, releases
from ..host.weights import COMPLETE
from ..model.replica import Release
from ..rpc import job_runner
from ..rpc.calls import job

BOS_STEP = "gemma4-bos-tokenizer"


@job
def stage(release: Release, launch: str, cookbook: Mapping[str, str]) -> None:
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
        _check(release, draft)
        _put_in_place(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _put_in_place(draft: Path, folder: Path) -> None:
    """Make the draft the release. A damaged one is mended file by file, since an engine may have its folder mounted."""
    if not folder.exists():
        draft.rename(folder)
        return
    (folder / "cookbook").mkdir(exist_ok=True)
    files = [path for path in draft.rglob("*") if path.is_file()]
    for path in sorted(files, key=lambda path: path == draft / "release.json"):
        place = folder / path.relative_to(draft)
        place.parent.mkdir(parents=True, exist_ok=True)
        path.replace(place)


def _check(release: Release, draft: Path) -> None:
    """Check the mounts, the weights and the fixes in containers with no cards, before any replica is stopped."""
    sources = [mount.partition(":")[0] for mount in release.mounts]
    # Docker would silently create an empty folder for a mount whose source is missing.
    if missing := [source for source in sources if not Path(source).exists()]:
        raise HostError(f"{', '.join(missing)}: not on this host; create it, or change `mounts`")
    options = ["--net=none", *(f"--volume={volume}" for volume in containers.release_volumes(release, draft))]

    weights_are_there = release.weights or not release.setup  # Otherwise a `setup` line may be what creates them.
    if weights_are_there:
        job_runner.report("checking the weights")
        request = json.dumps({"folder": release.folder})
        done = containers.python(release.image, *containers.script("fetch_weights"), options=options, stdin=request)
        if done.returncode:
            again = f"; delete {release.weights}/{COMPLETE} to have them fetched again" if release.weights else ""
            raise HostError(text.last_lines(done.stderr, 1) + again)

    if release.driver_args:
        job_runner.report("trying the fixes")
        driver = f"{paths.IN_COOKBOOK}/fixes/apply_all.py"
        done = containers.python(release.image, driver, *release.driver_args, options=options)
        if done.returncode:
            why = text.last_lines(done.stderr or done.stdout, 6)
            raise HostError(f"the fixes do not fit this image: {why}; use an image or a pack that they were made for")

    if BOS_STEP in release.fixes and weights_are_there:
        step = f"{paths.IN_COOKBOOK}/fixes/{BOS_STEP}/apply.py"
        done = containers.python(release.image, step, release.folder, "/tmp/trial-tokenizer", options=options)
        if done.returncode:
            raise HostError(f"{BOS_STEP} fails on these weights: {text.last_lines(done.stderr or done.stdout)}")
