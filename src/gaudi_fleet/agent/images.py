"""Pulling an image by its digest, and reading what it holds."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from . import jobs, paths, store, system, throwaway, wire
from .errors import HostError

# Records from before we read `transformers` lack that field, and so have this value, which is not "not installed".
UNREAD = "unread"


@dataclass(frozen=True)
class Contents:
    """Versions as the image's package metadata gives them. None is not installed."""

    ref: str
    gaudi_sw: str | None = None
    vllm_gaudi: str | None = None
    commit: str | None = None  # of the vllm-gaudi checkout, if the image kept it
    vllm: str | None = None
    torch: str | None = None
    pulled: bool = False  # by us, and so ours to prune
    transformers: str | None = UNREAD

    @property
    def is_complete(self) -> bool:
        """False for an earlier version's record. The image must be read again before it can pass the checks."""
        return self.transformers != UNREAD


@dataclass(frozen=True)
class Login:
    user: str
    password: str


def stage(ref: str, login: Login | None, timeout: float) -> Contents:
    contents, earlier = read(ref, login, timeout), store.load(Contents, record_of(ref))
    if earlier is not None and earlier.ref == ref and earlier.pulled:
        contents = replace(contents, pulled=True)
    store.save(record_of(ref), contents)
    return contents


def read(ref: str, login: Login | None, timeout: float) -> Contents:
    """Pulls it if need be, and keeps no record."""
    if missing := not is_here(ref):
        jobs.report("pulling")
        _pull(ref, login, timeout)
    jobs.report("reading")
    done = throwaway.python(ref, *throwaway.script("read_versions"), options=["--net=none"])
    if done.returncode:
        raise HostError(f"the image's python3 does not run: {system.last_lines(done.stderr)}")
    return wire.decode(Contents, {**json.loads(done.stdout.splitlines()[-1]), "ref": ref, "pulled": missing})


def try_fixes(ref: str, cookbook: Mapping[str, str], driver_args: tuple[str, ...]) -> str:
    """Why they do not fit, or nothing. The files, in base64, go on stdin: the daemon may be on another machine."""
    done = throwaway.python(
        ref,
        *throwaway.script("try_fixes"),
        *(paths.IN_COOKBOOK, *driver_args),
        options=["--net=none"],
        stdin=json.dumps(cookbook),
    )
    return (system.last_lines(done.stderr or done.stdout, 6) or "no output") if done.returncode else ""


def is_here(ref: str) -> bool:
    return system.attempt("docker", "image", "inspect", "--format={{.Id}}", ref).returncode == 0


def record_of(ref: str) -> Path:
    return paths.IMAGES / f"{digest_of(ref).partition(':')[2]}.json"


def present() -> Mapping[str, Contents]:
    """Those that we have read and that Docker still has."""
    known = store.load_all(Contents, paths.IMAGES)
    if not known:
        return {}
    found = system.attempt("docker", "image", "inspect", "--format={{.RepoDigests}}", *(image.ref for image in known))
    return {image.ref: image for image in known if digest_of(image.ref) in found.stdout}


def digest_of(ref: str) -> str:
    return ref.rpartition("@")[2]


def registry_of(ref: str) -> str:
    """Docker's rule: the first part names a registry if it could not be a user's name."""
    first, slash, _ = ref.partition("/")
    named = slash and ("." in first or ":" in first or first == "localhost") and first != "docker.io"
    return first if named else "https://index.docker.io/v1/"


def _pull(ref: str, login: Login | None, timeout: float) -> None:
    """A login lives in memory for the length of the pull, and is on no command line."""
    env = {"HOME": "/root", **os.environ}
    with contextlib.ExitStack() as stack:
        if login is not None:
            memory = next((folder for folder in (paths.RUN, "/dev/shm") if os.access(folder, os.W_OK)), None)
            config = env["DOCKER_CONFIG"] = stack.enter_context(tempfile.TemporaryDirectory(dir=memory))
            auth = base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
            Path(config, "config.json").write_text(json.dumps({"auths": {registry_of(ref): {"auth": auth}}}))
        system.run("docker", "pull", "--quiet", ref, timeout=timeout, env=env)
