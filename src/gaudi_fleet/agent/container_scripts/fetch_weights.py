"""Runs in a container to download a model with huggingface_hub and check its files. The request comes on stdin.

The request includes the hub's token. The agent imports `choose` from here too, so that the size it plans for is that of
the files which are then fetched.
"""

from __future__ import annotations

import errno
import hashlib
import importlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

PAUSES = (2, 10, 30, 120)  # Seconds before each retry. The sequence restarts after a try that finishes a file.

INDEX = "model.safetensors.index.json"
MISTRAL = "consolidated*.safetensors"
# For each --load-format, the weights that vLLM looks for in the top folder. It loads the first kind that it finds.
LOADERS = {
    **dict.fromkeys(("auto", "hf", "bitsandbytes"), ("*.safetensors", "*.bin", "*.pt")),
    **dict.fromkeys(("safetensors", "fastsafetensors", "instanttensor", "runai_streamer"), ("*.safetensors",)),
    "mistral": (MISTRAL,),
    "npcache": ("*.bin",),
    "pt": ("*.pt",),
}
WEIGHTS = ("*.safetensors", "*.bin", "*.pt")
# Copies for other runtimes, and what a training run leaves behind.
NEVER_LOADED = (
    *("original/*", "metal/*", "onnx/*", "openvino/*", "coreml/*", "mlx/*", "gguf/*", "*.mlpackage/*"),
    *("*.pth", "*.gguf", "*.ggml", "*.onnx", "*.onnx?data*", "*.h5", "*.keras", "*.msgpack", "*.ot", "*.tflite"),
    *("*.ckpt", "*.nemo", "*.mlmodel", "*.llamafile", "*.litertlm", "*openvino_*.bin", "*openvino_*.xml"),
    *("checkpoint-*/*", "global_step*/*", "training_args.bin", "optimizer.pt", "optimizer.bin", "scheduler.pt"),
)
# What another copy of the weights is called when it lies in the top folder, beside the weights that are loaded.
COPIES = ("model.*", "model-[0-9]*", "pytorch_model*", "consolidated*", "*.index.json")
# Weights that some of vLLM's models read besides the main ones: sentence-transformers modules, adapters and encoders.
PARTS = ("[0-9]*_*/*", "*adapter_model.*", "*tokenizer*", "whisper*/*", "*_linear.pt", "mask_embedding.pt")


def choose(
    names: Collection[str], load_format: str, extra: Sequence[str], read_index: Callable[[], Iterable[str]]
) -> list[str]:
    """Return the files of a repository that vLLM needs, and those that match a pattern in `extra`.

    Only weights and other runtimes' files are ever left out. If we cannot tell which weights vLLM will load, as with
    a plugin's own loader, everything is kept. `read_index` gives the shards that the repository's index names.
    """
    if not (loaded := _loaded_weights(names, load_format, read_index)):
        return sorted(names)
    # Remote code may read any file, and modules.json may name any folder.
    reads_more = any(name == "modules.json" or ("/" not in name and name.endswith(".py")) for name in names)

    def is_needed(name: str) -> bool:
        folder, _, base = name.rpartition("/")
        subject = name.removesuffix(".index.json")  # An index goes with its weights, and is no use without them.
        if name in loaded or _matches(subject, extra) or _matches(folder, extra):
            return True
        if _matches(name, NEVER_LOADED):
            return False
        if not _matches(subject, WEIGHTS):
            return True
        if folder:
            is_copy = base == "pytorch_model.bin" and f"{folder}/model.safetensors" in names
        else:
            is_copy = _matches(name, COPIES)
        return not is_copy and (reads_more or _matches(name, PARTS))

    return sorted(filter(is_needed, names))


def _loaded_weights(names: Collection[str], load_format: str, read_index: Callable[[], Iterable[str]]) -> set[str]:
    """Return the model's main weights with their index, by the rules of vLLM's default loader."""
    top = [name for name in names if "/" not in name and not _matches(name, NEVER_LOADED)]
    consolidated = [name for name in top if fnmatchcase(name, MISTRAL)]
    if load_format == "auto" and consolidated:
        load_format = "mistral"  # vLLM prefers Mistral's own format to the shards beside it.
    for pattern in LOADERS.get(load_format, ()):
        found = {name for name in top if fnmatchcase(name, pattern)}
        if pattern == "*.safetensors":
            found = found - set(consolidated) or found
            if INDEX in names:
                # The index can be tens of megabytes, so it is read only if it has several sets to choose from.
                sets = {re.sub(r"\d+-of-", "", name) for name in names if name.endswith(".safetensors")}
                return {INDEX, *(found if found and len(sets) == 1 else set(read_index()) or found)}
        if found:
            indexes = {re.sub(r"-\d+-of-\d+", "", name) + ".index.json" for name in found}
            return found | indexes.intersection(top)
    return set()


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Damaged(Exception):
    """A file differed from the hub's listing after both of its downloads."""


def fetch(
    folder: Path, model: str, commit: str, token: str | None, load_format: str = "auto", extra: Sequence[str] = ()
) -> None:
    """Download and verify the chosen files, and try again after an error that may pass. The caller holds the lock."""
    for abandoned in incomplete_files(folder):
        abandoned.unlink(missing_ok=True)
    verified: set[str] = set()
    pauses = iter(PAUSES)
    while True:
        before = len(verified)
        try:
            return _fetch_the_rest(folder, model, commit, token, load_format, extra, verified)
        except Damaged as error:
            sys.exit(f"{error}: not the size or SHA-256 that the hub lists, twice")
        except Exception as error:  # The exception types depend on which HTTP library this huggingface_hub uses.
            if len(verified) > before:
                pauses = iter(PAUSES)
            if _is_final(error) or (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


def incomplete_files(folder: Path) -> list[Path]:
    """Return huggingface_hub's partial downloads. It never resumes one that another process has left."""
    return list(folder.glob(".cache/huggingface/**/*.incomplete"))


def _fetch_the_rest(
    folder: Path, model: str, commit: str, token: str | None, load_format: str, extra: Sequence[str], verified: set[str]
) -> None:
    hub = importlib.import_module("huggingface_hub")
    listing = hub.HfApi(token=token or False).model_info(model, revision=commit, files_metadata=True)
    files = {file.rfilename: file for file in listing.siblings}

    def get(name: str) -> Path:
        path = folder / name
        for _ in range(2):  # A file that is damaged is fetched once more.
            hub.hf_hub_download(model, name, revision=commit, local_dir=folder, token=token or False)
            if _is_intact(path, files[name]):
                verified.add(name)
                return path
            path.unlink(missing_ok=True)
        raise Damaged(name)

    chosen = choose(files, load_format, extra, lambda: json.loads(get(INDEX).read_bytes())["weight_map"].values())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(get, [name for name in chosen if name not in verified]))


def _is_final(error: BaseException) -> bool:
    """Whether trying again is of no use, because the hub has refused or the disk cannot be written."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    unwritable = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
    return unwritable or (status in range(400, 500) and status not in (408, 429))


def _is_intact(path: Path, file: Any) -> bool:
    if not path.is_file() or file.size not in (None, path.stat().st_size):
        return False
    if file.lfs is None:
        return True
    digest = hashlib.sha256()
    with path.open("rb") as content:
        while block := content.read(1 << 24):
            digest.update(block)
        # A page cache full of weights leaves the driver no contiguous memory. Only written pages can be released.
        os.fdatasync(content.fileno())
        os.posix_fadvise(content.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return bool(digest.hexdigest() == file.lfs["sha256"])


def check(folder: Path) -> None:
    """Exit with an error unless every shard that an index names is there, and is as long as its header says."""
    if not folder.is_dir():
        sys.exit(f"the container has no folder {folder}; put the weights on this host, and their folder in `mounts`")
    shards = {path.name for path in folder.glob("*.safetensors")}
    for index in folder.glob("*.safetensors.index.json"):
        shards |= set(json.loads(index.read_text())["weight_map"].values())
    if not shards and not any(folder.iterdir()):
        sys.exit(f"{folder} is empty; is its store mounted?")
    if broken := sorted(shard for shard in shards if not _is_whole(folder / shard)):
        sys.exit(f"missing or cut short in {folder}: {', '.join(broken)}")


def _is_whole(shard: Path) -> bool:
    try:
        with shard.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, 100_000_000)))
        end = max((tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"), default=0)
        return bool(shard.stat().st_size == 8 + length + end)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False


if __name__ == "__main__":
    request = json.load(sys.stdin)
    os.environ.update(request.get("env", {}))  # This must come before huggingface_hub is imported.
    if "commit" in request:
        try:
            fetch(Path(request["folder"]), request["model"], request["commit"], request["token"], **request["choice"])
        except Exception as error:
            sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    check(Path(request["folder"]))
