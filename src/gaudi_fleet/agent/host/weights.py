"""Downloads a model's weights from a Hugging Face hub into the host's weights folder, one subfolder for each commit."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import codec, paths, process, store, text
from ..errors import HostError
from ..model.ledger import FileChoice, Revision
from ..model.replica import Release
from ..model.survey import Fetched
from ..rpc import job_runner
from ..rpc.calls import job, query
from . import containers, download_lock, https

COMPLETE = ".gaudi-fleet-complete"
CA_FILE = "/opt/gaudi-fleet/ca.pem"
DEFAULT_CHOICE = FileChoice()
SIZE_TIMEOUT = 5  # Seconds to wait for the hub to say how large a download is.


@dataclass(frozen=True)
class Hub:
    """A model hub, and how to reach it."""

    endpoint: str
    token: str | None = None
    proxy: str | None = None
    ca: str | None = None  # Certificates, as PEM.


def complete(store_path: str) -> tuple[str, ...]:
    """Return the folders whose download has finished."""
    return tuple(sorted(str(marker.parent) for marker in Path(store_path).glob(f"*/*/{COMPLETE}")))


def fetched(store_path: str) -> Mapping[str, Fetched]:
    """Return what each complete folder holds, except for those that hold their whole repository."""
    return {folder: found for folder in complete(store_path) if (found := _fetched(Path(folder)))}


def marker_fault(folder: str) -> str:
    """Return what is wrong with the marker of weights that are in use, or ""."""
    marker = Path(folder, COMPLETE)
    if not marker.exists():
        return "is missing"
    return store.fault(Fetched, marker) if marker.stat().st_size else ""


def partial(store_path: str) -> dict[str, int]:
    """Return the bytes of finished files that each unfinished download has."""
    return {str(folder): max(_size(folder) - _incomplete_size(folder), 0) for folder in _unfinished(store_path)}


def reclaimable(store_path: str) -> dict[str, int]:
    """Return the bytes of half-written files in each unfinished download, which its next try deletes first."""
    return {str(folder): _incomplete_size(folder) for folder in _unfinished(store_path)}


def _unfinished(store_path: str) -> list[Path]:
    # A download is known by its lock file, since the store may hold folders of others.
    begun = (lock.with_name(lock.stem[1:]) for lock in Path(store_path).glob("*/.*.lock"))
    return [folder for folder in begun if folder.is_dir() and not (folder / COMPLETE).exists()]


def _fetched(folder: Path) -> Fetched | None:
    """Return the choices of files that a folder is known to hold, or None if it holds the whole repository."""
    marker = folder / COMPLETE
    try:
        return store.load(Fetched, marker) if marker.stat().st_size else None
    except (store.DamagedState, FileNotFoundError):
        return Fetched((), 0)  # The next download verifies what is there, and writes the marker anew.


def _size(folder: Path) -> int:
    return int(process.attempt("du", "-sb", str(folder)).stdout.partition("\t")[0] or 0)


def _incomplete_size(folder: Path) -> int:
    from ..container_scripts.fetch_weights import incomplete_files

    total = 0
    for file in incomplete_files(folder):
        with contextlib.suppress(FileNotFoundError):  # A download that is running has just finished it.
            total += file.stat().st_size
    return total


@query(timeout_factor=4)
def resolve(hub: Hub, model: str, asked: str, timeout: float, choice: FileChoice = DEFAULT_CHOICE) -> Revision:
    """Find a revision's commit and the size of its chosen files. This runs on a host, which can reach the hub.

    The controller may have no route to the hub.
    """
    import http.client
    import urllib.error
    import urllib.parse

    from ..container_scripts.fetch_weights import INDEX, choose

    def read_index() -> list[str]:
        try:
            return list(_get_json(hub, f"{model}/resolve/{info['sha']}/{INDEX}", timeout)["weight_map"].values())
        except (OSError, http.client.HTTPException, ValueError, KeyError):
            return []  # Every set of shards then counts, which errs on the safe side.

    try:
        info = _get_json(hub, f"api/models/{model}/revision/{urllib.parse.quote(asked, safe='')}?blobs=true", timeout)
        sizes = {file["rfilename"]: file.get("size") or 0 for file in info.get("siblings", ())}
        chosen = choose(sizes, choice.load_format, choice.extra, read_index)
        return Revision(model, asked, info["sha"], sum(sizes[name] for name in chosen), choice)
    except urllib.error.HTTPError as error:
        hint = (
            "check `weights.token` and the model's licence"
            if error.code in (401, 403)
            else "check the id and `revision`"
        )
        raise HostError(f"{hub.endpoint} answers {error.code} for {model} at {asked}; {hint}") from error
    except (OSError, http.client.HTTPException) as error:
        raise HostError(f"cannot ask {hub.endpoint}: {error}; check `weights.endpoint` and `downloads`") from error
    except (ValueError, KeyError) as error:  # Its text is left out, because it might quote the token.
        raise HostError(f"{hub.endpoint} does not answer as a model hub, or the token is malformed") from error


def _get_json(hub: Hub, path: str, timeout: float) -> Any:
    import urllib.request

    request = urllib.request.Request(f"{hub.endpoint.rstrip('/')}/{path}")
    if hub.token:
        request.add_unredirected_header("Authorization", f"Bearer {hub.token}")
    with https.opener(hub.proxy, hub.ca).open(request, timeout=timeout) as reply:
        return json.load(reply)


@job
def stage(release: Release, hub: Hub, timeout: float, choice: FileChoice = DEFAULT_CHOICE) -> None:
    """Download the chosen files that the release's folder lacks. On a shared store, hosts take turns."""
    assert release.weights is not None
    folder = Path(release.weights)
    if (held := _fetched(folder)) is None or held.covers(choice):
        return
    folder.mkdir(parents=True, exist_ok=True)
    with download_lock.held(folder, timeout) as confirm_lock:
        if (held := _fetched(folder)) is not None and not held.covers(choice):
            _download(release, folder, hub, timeout, choice)
            confirm_lock()
            store.save(folder / COMPLETE, Fetched((*held.choices, choice), _size(folder)))


def _download(release: Release, folder: Path, hub: Hub, timeout: float, choice: FileChoice) -> None:
    env = {"HF_ENDPOINT": hub.endpoint.rstrip("/"), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    options = ["--net=host", f"--volume={folder}:{paths.IN_MODEL}"]
    if hub.proxy:
        env |= dict.fromkeys(("http_proxy", "https_proxy"), hub.proxy)
    if hub.ca:
        store.write(paths.RUN / "ca.pem", https.bundle_with(hub.ca))
        options.append(f"--volume={paths.RUN / 'ca.pem'}:{CA_FILE}:ro")
        env |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), CA_FILE)
    request = {
        "folder": paths.IN_MODEL,
        "model": release.model,
        "commit": release.commit,
        "choice": codec.encode(choice),
        "token": hub.token,
        "env": env,
    }

    @functools.cache
    def total_size() -> int:
        with contextlib.suppress(HostError):  # The size is only for show, so the download goes on without it.
            return resolve(hub, release.model, str(release.commit), SIZE_TIMEOUT, choice).size or 0
        return 0

    with job_runner.reporting("downloading", lambda: download_progress(_size(folder), total_size())):
        script = containers.script("fetch_weights")
        done = containers.python(release.image, *script, options=options, stdin=json.dumps(request), timeout=timeout)
    if done.returncode:
        why = text.last_lines(done.stderr, 1)
        raise HostError(why.replace(hub.token, "***") if hub.token else why)


def download_progress(size: int, total: int) -> tuple[str, float | None]:
    """Return a description of a download's progress and the fraction that is done. `total` is 0 if it is unknown."""
    if not total:
        return f"{text.size(size)} so far", None
    size = min(size, total)  # The folder also holds the downloader's own records.
    return f"{text.size(size)} of {text.size(total)}", size / total
