"""Runs in a container to print, as JSON, the image's package versions and its model ports (add-on code for a model).

It imports neither torch nor vLLM, which would need a card.
"""

from __future__ import annotations

import json
from importlib import metadata
from pathlib import Path

PLUGINS = "vllm.general_plugins"
PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")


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


def ports(folder: Path) -> list[str]:
    """Return the names of the Gaudi cookbook's model ports that are installed in the image.

    An image that was built for one port has the folders of all ports. So a port that declares a vLLM plugin counts only
    if that plugin is installed.
    """
    installed = [entry.value for entry in metadata.entry_points(group=PLUGINS)]
    found = []
    for port in sorted(path for path in folder.glob("*") if path.is_dir()):
        texts = [path.read_text(errors="replace") for name in PACKAGING for path in port.rglob(name)]
        declared = "".join(text for text in texts if PLUGINS in text)
        if not declared or any(plugin in declared for plugin in installed):
            found.append(port.name)
    return found


if __name__ == "__main__":
    found = {
        "gaudi_sw": version("habana-torch-plugin", "habana_torch_plugin"),
        "vllm_gaudi": version("vllm_gaudi", "vllm-gaudi"),
        "commit": commit(Path("/workspace/vllm-gaudi/.git")),
        "vllm": version("vllm"),
        "torch": version("torch"),
        "transformers": version("transformers"),
        "ports": ports(Path("/opt/gaudi-cookbook/ports")),
    }
    print(json.dumps(found))
