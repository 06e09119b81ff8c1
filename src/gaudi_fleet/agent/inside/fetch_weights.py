"""Downloads a model with the image's huggingface_hub, and checks it. The order, with its token, comes on stdin."""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def fetch(folder: Path, model: str, commit: str, token: str | None) -> None:
    hub = importlib.import_module("huggingface_hub")
    files = hub.HfApi(token=token or False).model_info(model, revision=commit, files_metadata=True).siblings
    for _ in range(2):  # a file that was left damaged is fetched once more
        hub.snapshot_download(model, revision=commit, local_dir=folder, token=token or False)
        with ThreadPoolExecutor(8) as pool:
            damaged = [name for name in pool.map(lambda file: _damaged(folder, file), files) if name]
        if not damaged:
            return
        for name in damaged:
            (folder / name).unlink(missing_ok=True)
    sys.exit(f"{', '.join(damaged)}: not the size or SHA-256 that the hub lists, twice")


def _damaged(folder: Path, file: Any) -> str | None:
    path = folder / file.rfilename
    if not path.is_file() or file.size not in (None, path.stat().st_size):
        return str(file.rfilename)
    if file.lfs is None:
        return None
    digest = hashlib.sha256()
    with path.open("rb") as content:
        while block := content.read(1 << 24):
            digest.update(block)
    return None if digest.hexdigest() == file.lfs["sha256"] else str(file.rfilename)


def check(folder: Path) -> None:
    """Every shard that an index names is there, and is as long as its own header says."""
    if not folder.is_dir():
        sys.exit(f"the container has no folder {folder}; add it to the service's `mounts`")
    shards = {path.name for path in folder.glob("*.safetensors")}
    for index in folder.glob("*.safetensors.index.json"):
        shards |= set(json.loads(index.read_text())["weight_map"].values())
    if not shards and not any(folder.iterdir()):
        sys.exit(f"{folder} is empty; is its store mounted?")
    if broken := sorted(shard for shard in shards if not _whole(folder / shard)):
        sys.exit(f"missing or cut short in {folder}: {', '.join(broken)}")


def _whole(shard: Path) -> bool:
    try:
        with shard.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, 100_000_000)))
        end = max((tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"), default=0)
        return bool(shard.stat().st_size == 8 + length + end)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False


if __name__ == "__main__":
    order = json.load(sys.stdin)
    os.environ.update(order.get("env", {}))  # before huggingface_hub is imported
    if "commit" in order:
        try:
            fetch(Path(order["folder"]), order["model"], order["commit"], order["token"])
        except Exception as error:
            sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    check(Path(order["folder"]))
