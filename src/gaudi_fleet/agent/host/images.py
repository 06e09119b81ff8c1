"""Pulls container images onto this host, and reads the versions of vLLM and the other software inside them."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .. import codec, paths, process, store, text
from ..errors import HostError
from ..model.image import ImageVersions, Login, digest_of, registry_of
from ..rpc import job_runner
from ..rpc.calls import job, query, unlocked_change
from . import containers, docker
from .pull_progress import pull_progress


@job
def stage(ref: str, login: Login | None, timeout: float) -> ImageVersions:
    """Pull and read an image for a deploy."""
    return read_and_record(ref, login, timeout)


@unlocked_change
def read_and_record(ref: str, login: Login | None, timeout: float) -> ImageVersions:
    """Read an image as `read` does, and keep a record by which the survey and `prune` know it.

    `image inspect --host` needs no lock for this: an image is only added, and its record is written atomically.
    """
    contents, earlier = read(ref, login, timeout), store.find(ImageVersions, record_of(ref))
    if earlier is not None and earlier.ref == ref and earlier.pulled:
        contents = replace(contents, pulled=True)
    store.save(record_of(ref), contents)
    return contents


@unlocked_change
def read(ref: str, login: Login | None, timeout: float) -> ImageVersions:
    """Pull an image if Docker lacks it, and return the versions in it. A pull disturbs no run, so it needs no lock."""
    if missing := not is_here(ref):
        _pull(ref, login, timeout)
    job_runner.report("reading its versions")
    done = containers.python(ref, *containers.script("read_versions"), options=["--net=none"])
    if done.returncode:
        raise HostError(f"the image's python3 does not run: {text.last_lines(done.stderr)}")
    return codec.decode(ImageVersions, {**json.loads(done.stdout.splitlines()[-1]), "ref": ref, "pulled": missing})


@query
def try_fixes(ref: str, cookbook: Mapping[str, str], driver_args: tuple[str, ...]) -> str:
    """Apply the fixes in a temporary container, and return why they do not fit and what to do, or "" if they do.

    The files go on stdin, in base64, because the daemon may be on another machine.
    """
    done = containers.python(
        ref,
        *containers.script("try_fixes"),
        *(paths.IN_COOKBOOK, *driver_args),
        options=["--net=none"],
        stdin=json.dumps(cookbook),
    )
    return containers.why_fixes_failed(done) if done.returncode else ""


@query
def is_here(ref: str) -> bool:
    return process.attempt("docker", "image", "inspect", "--format={{.Id}}", ref).returncode == 0


def record_of(ref: str) -> Path:
    """Return the file in which this host keeps an image's `ImageVersions`."""
    return paths.IMAGES / f"{digest_of(ref).partition(':')[2]}.json"


def present() -> Mapping[str, ImageVersions]:
    """Return the records of the images that we have read and that Docker still has, by reference."""
    return {
        image.ref: image
        for image in store.load_all(ImageVersions, paths.IMAGES)
        if digest_of(image.ref) in map(digest_of, docker.repo_digests(image.ref))
    }


def _pull(ref: str, login: Login | None, timeout: float) -> None:
    """Pull an image. A login is kept in memory for the length of the pull, and appears on no command line."""
    import base64
    import tempfile

    env = {"HOME": "/root", **os.environ}
    with contextlib.ExitStack() as stack:
        memory = next((folder for folder in (paths.RUN, "/dev/shm") if os.access(folder, os.W_OK)), None)
        if login is not None:
            config = env["DOCKER_CONFIG"] = stack.enter_context(tempfile.TemporaryDirectory(dir=memory))
            auth = base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
            Path(config, "config.json").write_text(json.dumps({"auths": {registry_of(ref): {"auth": auth}}}))
        output = stack.enter_context(tempfile.TemporaryFile(dir=memory)).fileno()
        with job_runner.reporting("pulling", lambda: pull_progress(os.pread(output, 1 << 20, 0).decode("latin-1"))):
            process.run("docker", "pull", ref, timeout=timeout, env=env, stdout=output)
