"""Works out how far `docker pull` has got, from the lines that it prints."""

from __future__ import annotations

import re

from ..text import count

LAYER_LINE = re.compile(r"^([0-9a-f]{12}): (.+)$", re.MULTILINE)
# Without a terminal, Docker prints no byte counts. So a layer counts half when downloaded, whole when unpacked.
SHARE_DONE = {"Download complete": 0.5, "Pull complete": 1.0, "Already exists": 1.0}


def pull_progress(output: str) -> tuple[str, float]:
    """Return a description of the pull's progress, and the fraction of it that is done."""
    layers: dict[str, float] = {}
    for layer, status in LAYER_LINE.findall(output):
        layers[layer] = max(layers.get(layer, 0), SHARE_DONE.get(status, 0))
    if not layers:
        return "asking the registry", 0
    downloaded, unpacked = (sum(share >= least for share in layers.values()) for least in (0.5, 1))
    detail = f"{downloaded} of {count(len(layers), 'layer')} downloaded, {unpacked} unpacked"
    return detail, sum(layers.values()) / len(layers)
