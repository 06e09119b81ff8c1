"""Prints the versions of the packages in an image. It imports neither torch nor vLLM, which would need a card."""

from __future__ import annotations

import json
from importlib import metadata
from pathlib import Path


def version(*names: str) -> str | None:
    for name in names:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def commit(git: Path) -> str | None:
    try:
        head = (git / "HEAD").read_text().strip()
        if not head.startswith("ref: "):
            return head
        ref = head.removeprefix("ref: ")
        if (git / ref).exists():
            return (git / ref).read_text().strip()
        packed = (git / "packed-refs").read_text().splitlines()
        return next((line.split()[0] for line in packed if line.endswith(f" {ref}")), None)
    except OSError:
        return None


if __name__ == "__main__":
    found = {
        "gaudi_sw": version("habana-torch-plugin", "habana_torch_plugin"),
        "vllm_gaudi": version("vllm_gaudi", "vllm-gaudi"),
        "commit": commit(Path("/workspace/vllm-gaudi/.git")),
        "vllm": version("vllm"),
        "torch": version("torch"),
        "transformers": version("transformers"),
    }
    print(json.dumps(found))
