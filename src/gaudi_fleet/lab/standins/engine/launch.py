"""Prepares the fake vLLM server's start: reads its model, applied patches and injected faults, and locks its cards."""

from __future__ import annotations

import argparse
import fcntl
import importlib
import importlib.util
import json
import os
import socket
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import faults

BLOCK, HYBRID_BLOCK = 128, 640  # A hybrid model's KV block grows until it can hold a recurrent layer's state.
NO_CARD = "RuntimeError: synStatus=8 [Device not found] Device acquire failed."
OFFLINE = (
    "huggingface_hub.errors.LocalEntryNotFoundError: Cannot find an appropriate cached snapshot folder for {!r} "
    "on the local disk and outgoing traffic has been disabled."
)


@dataclass(frozen=True)
class EngineLaunch:
    flags: argparse.Namespace
    version: str
    fingerprint: str
    model: str
    model_type: str
    names: tuple[str, ...]
    port: int
    context: int
    images: int | None  # the most in one prompt, or None for a model that takes no images
    task: str  # in vLLM's words: generate, embed or classify
    block: int  # the tokens in a block of the KV cache
    mistral_tokenizer: bool
    adds_bos: bool
    api_keys: tuple[str, ...]
    fixes: tuple[str, ...] | None  # the applied patches, or None if there is no stub vLLM package to patch
    faults: frozenset[str]
    weights: int = 0  # a checksum, so that other weights give other numbers


def prepare(flags: argparse.Namespace, identity: Mapping[str, Any]) -> EngineLaunch:
    """Work out how the engine will run from its flags and its image's `identity`, or exit as vLLM would."""
    model = flags.model_tag or flags.model or ""
    config = _read(model, "config.json")
    model_type, native = config.get("model_type", ""), config.get("max_position_embeddings", 4096)
    context = flags.max_model_len if (flags.max_model_len or 0) > 0 else native
    if context > native and os.environ.get("VLLM_ALLOW_LONG_MAX_MODEL_LEN") != "1":
        raise SystemExit(
            f"ValueError: User-specified max_model_len ({context}) is greater than the derived max_model_len ({native})"
        )
    fixes = _fixes()
    wrong = {*identity.get("faults", ()), *faults.named(os.environ.get("STANDIN_FAULTS", ""))}
    if unknown := wrong - faults.KNOWN.keys():
        raise SystemExit(f"the stand-in engine has no fault {min(unknown)!r}; it has {', '.join(faults.KNOWN)}")
    port = 8000 if flags.port is None else flags.port
    has_vision = model_type in ("gemma4", "qwen3_vl") or "vision_config" in config
    tokenizer = _read(flags.tokenizer or model, "tokenizer.json")
    return EngineLaunch(
        flags=flags,
        version=identity["version"],
        fingerprint=f"{socket.gethostname()}/{port}/{identity['label']}",
        model=model,
        model_type=model_type,
        names=tuple(flags.served_model_name or [model]),
        port=port,
        context=context,
        images=(flags.limit_mm_per_prompt or {}).get("image", 999) if has_vision else None,
        task=_task(flags, config),
        block=HYBRID_BLOCK if model_type == "qwen3_next" else BLOCK,
        mistral_tokenizer=flags.tokenizer_mode == "mistral" or Path(model, "tekken.json").exists(),
        adds_bos=_adds_bos(tokenizer.get("post_processor") or {}),
        api_keys=tuple(key for key in flags.api_key or [os.environ.get("VLLM_API_KEY")] if key),
        fixes=fixes,
        faults=frozenset(wrong if fixes is None else wrong | faults.symptoms(model_type, fixes)),
        weights=zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(model).glob("*.safetensors")))),
    )


def acquire_cards(flags: argparse.Namespace, folder: Path = Path("/dev/accel")) -> None:
    """Lock the cards until this process ends, since a card serves one process at a time."""
    needed = (flags.tensor_parallel_size or 1) * (flags.pipeline_parallel_size or 1) * (flags.data_parallel_size or 1)
    cards = sorted(folder.glob("accel[0-9]*"))[:needed]
    if len(cards) < needed:
        raise SystemExit(NO_CARD)
    try:
        for card in cards:
            fcntl.flock(os.open(card, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise SystemExit(NO_CARD) from None


def _task(flags: argparse.Namespace, config: Mapping[str, Any]) -> str:
    if flags.convert in ("embed", "classify"):
        return str(flags.convert)
    if any(name.endswith("ForSequenceClassification") for name in config.get("architectures", ())):
        return "classify"
    return "embed" if flags.runner == "pooling" or config.get("model_type") == "bert" else "generate"


def _read(folder: str, name: str) -> dict[str, Any]:
    if not Path(folder).is_dir():
        raise SystemExit(OFFLINE.format(folder))
    try:
        return dict(json.loads((Path(folder) / name).read_text()))
    except (OSError, ValueError) as error:
        if name == "tokenizer.json" and isinstance(error, FileNotFoundError):
            return {}
        raise SystemExit(
            f"ValueError: Invalid repository ID or local directory specified: {folder!r}: {error}"
        ) from None


def _adds_bos(processor: Mapping[str, Any]) -> bool:
    pieces = processor.get("single", ())
    nested = processor.get("processors", ())
    return any(piece.get("SpecialToken", {}).get("id") == "<bos>" for piece in pieces) or any(map(_adds_bos, nested))


def _fixes() -> tuple[str, ...] | None:
    if importlib.util.find_spec("standin_fixes") is None:
        return None
    return tuple(sorted(importlib.import_module("standin_fixes").active()))
