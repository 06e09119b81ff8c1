"""A model's weights, at one commit, in a folder of their own."""

from __future__ import annotations

import fcntl
import json
import threading
from dataclasses import dataclass
from pathlib import Path

from . import jobs, paths, store, system, throwaway
from .errors import HostError
from .ledger import Revision
from .model import Release

COMPLETE = ".gaudi-fleet-complete"
CA_FILE = "/opt/gaudi-fleet/ca.pem"


@dataclass(frozen=True)
class Hub:
    endpoint: str
    token: str | None = None
    proxy: str | None = None
    ca: str | None = None  # certificates, as PEM


def folder_of(store_path: str, model: str, commit: str) -> str:
    return str(Path(store_path, model.replace("/", "--"), commit))


def complete(store_path: str) -> tuple[str, ...]:
    return tuple(sorted(str(marker.parent) for marker in Path(store_path).glob(f"*/*/{COMPLETE}")))


def partial(store_path: str) -> dict[str, int]:
    """The bytes that each unfinished download already has."""
    begun = (turn.with_name(turn.stem[1:]) for turn in Path(store_path).glob("*/.*.lock"))  # a store may be shared
    folders = (folder for folder in begun if folder.is_dir() and not (folder / COMPLETE).exists())
    return {str(folder): _size(folder) for folder in folders}


def _size(folder: Path) -> int:
    return int(system.attempt("du", "-sb", str(folder)).stdout.partition("\t")[0] or 0)


def resolve(hub: Hub, model: str, asked: str, timeout: float) -> Revision:
    """Asked from a host, since the controller need not reach the hub."""
    import http.client
    import ssl
    import urllib.error
    import urllib.parse
    import urllib.request

    url = f"{hub.endpoint.rstrip('/')}/api/models/{model}/revision/{urllib.parse.quote(asked, safe='')}?blobs=true"
    request = urllib.request.Request(url)
    if hub.token:
        request.add_unredirected_header("Authorization", f"Bearer {hub.token}")
    context = ssl.create_default_context()
    if hub.ca:
        context.load_verify_locations(cadata=hub.ca)
    proxies = urllib.request.ProxyHandler({"http": hub.proxy, "https": hub.proxy} if hub.proxy else {})
    try:
        opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=context))
        with opener.open(request, timeout=timeout) as reply:
            info = json.load(reply)
        return Revision(model, asked, info["sha"], sum(file.get("size") or 0 for file in info.get("siblings", ())))
    except urllib.error.HTTPError as error:
        hint = (
            "check `weights.token` and the model's licence"
            if error.code in (401, 403)
            else "check the id and `revision`"
        )
        raise HostError(f"{hub.endpoint} answers {error.code} for {model} at {asked}; {hint}") from error
    except (OSError, http.client.HTTPException) as error:
        raise HostError(f"cannot ask {hub.endpoint}: {error}; check `weights.endpoint` and `downloads`") from error
    except (ValueError, KeyError) as error:  # whose text might quote the token
        raise HostError(f"{hub.endpoint} does not answer as a model hub, or the token is malformed") from error


def stage(release: Release, hub: Hub, timeout: float) -> None:
    """Goes on from where an earlier download stopped. On a shared store, hosts take turns."""
    assert release.weights is not None
    folder = Path(release.weights)
    if (folder / COMPLETE).exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f".{folder.name}.lock").open("w") as turn:
        jobs.report("downloading")
        fcntl.flock(turn, fcntl.LOCK_EX)  # the other download's timeout is the deadline
        if not (folder / COMPLETE).exists():
            _download(release, folder, hub, timeout)
            store.write(folder / COMPLETE, b"")


def _download(release: Release, folder: Path, hub: Hub, timeout: float) -> None:
    env = {"HF_ENDPOINT": hub.endpoint.rstrip("/"), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    options = ["--net=host", f"--volume={folder}:{paths.IN_MODEL}"]
    if hub.proxy:
        env |= dict.fromkeys(("http_proxy", "https_proxy"), hub.proxy)
    if hub.ca:
        store.write(paths.RUN / "ca.pem", hub.ca.encode())
        options.append(f"--volume={paths.RUN / 'ca.pem'}:{CA_FILE}:ro")
        env |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), CA_FILE)
    order = {"folder": paths.IN_MODEL, "model": release.model, "commit": release.commit, "token": hub.token, "env": env}

    finished = threading.Event()
    progress = threading.Thread(target=_report_progress, args=(folder, finished))
    progress.start()
    try:
        script = throwaway.script("fetch_weights")
        done = throwaway.python(release.image, *script, options=options, stdin=json.dumps(order), timeout=timeout)
    finally:
        finished.set()
        progress.join()
    if done.returncode:
        why = system.last_lines(done.stderr, 1)
        raise HostError(why.replace(hub.token, "***") if hub.token else why)


def _report_progress(folder: Path, finished: threading.Event) -> None:
    while not finished.wait(10):
        jobs.report("downloading", f"{_size(folder) / 1e9:.1f} GB so far")
