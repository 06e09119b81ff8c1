"""Builds the test lab's container images. Each holds a fake vLLM, and a vllm-gaudi image's version metadata."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gaudi_fleet.lab import layers
from gaudi_fleet.lab.cache import fingerprint
from gaudi_fleet.lab.files import install_standin, write
from gaudi_fleet.lab.registry import store_image
from gaudi_fleet.lab.rootfs import SITE_PACKAGES
from gaudi_fleet.lab.standins import skeleton
from gaudi_fleet.lab.topology import REGISTRY

NAME = "standin/vllm-gaudi"
TORCH_FORK = "2.11.0a0+git5a1d0c4"
# A build from a release branch that is not tagged yet reports the last tag, the distance from it and the commit.
BRANCH_BUILD = "0.26.1.dev212+g058f107"
BRANCH_COMMIT = "058f107".ljust(40, "0")
# These are fakes of the Gaudi Cookbook's ports, the vLLM plugins that each add support for one model.
# Each registers a tool parser of its own name.
PORTS = ("standin", "other")


@dataclass(frozen=True)
class LabImage:
    """The versions that one image reports, and the faults of its engine."""

    label: str
    version: str
    plugin_version: str
    gaudi_sw: str = "1.24.1.482"
    faults: tuple[str, ...] = ()
    transformers: str = "5.14.1"
    port: str | None = None  # the one of PORTS that is installed


IMAGES = (
    LabImage("v0.26.0", "v0.26.0", "0.26.0"),
    LabImage("v0.30.0", "v0.30.0", BRANCH_BUILD),
    LabImage("wrong-gaudi-sw", "v0.26.0", "0.26.0", gaudi_sw="1.22.0.740"),
    LabImage("newer-gaudi-sw", "v0.30.0", "0.30.0", gaudi_sw="1.24.2.481"),
    LabImage("wrong-answers", "v0.30.0", BRANCH_BUILD, faults=("miss-needle", "miscount")),
    LabImage("crashes-at-start", "v0.30.0", BRANCH_BUILD, faults=("crash-at-start",)),
    LabImage("dies-in-a-probe", "v0.30.0", BRANCH_BUILD, faults=("die-on-bad-words",)),
    LabImage("drifted", "v0.30.0", BRANCH_BUILD, faults=("drift",)),
    LabImage("fails-under-traffic", "v0.30.0", BRANCH_BUILD, faults=("fail-under-traffic",)),
    LabImage("too-new-transformers", "v0.26.0", "0.26.0", transformers="5.27.1"),
    LabImage("ported", "v0.30.0", BRANCH_BUILD, port=PORTS[0]),
)

CONFIG: dict[str, object] = {
    "Entrypoint": ["python3", "-m", "entrypoints.entrypoint_main"],
    "Env": [
        "PATH=/usr/local/bin:/usr/bin:/bin",
        "HABANA_LOGS=/var/log/habana_logs/",
        "HABANA_VISIBLE_DEVICES=all",
    ],
    "WorkingDir": "/root",
}
ENTRYPOINT = '''\
"""Stand-in for the image's own launcher, which takes three commands and chooses vLLM's flags itself."""
import argparse
import sys

parser = argparse.ArgumentParser()
parser.add_argument("mode", nargs="?", default="server", choices=["server", "benchmark", "test"])
parser.parse_args()
sys.exit("The stand-in image launches nothing by itself: pass --entrypoint")
'''


def build(rootfs: Path, say: Callable[[str], None]) -> dict[LabImage, list[layers.Layer]]:
    """Return the layers of every image, and build those that the cache lacks."""
    shared = [layers.system_layer(rootfs), layers.packages_layer(rootfs, say)]
    return {image: [*shared, _top_layer(rootfs, image)] for image in IMAGES}


def publish(storage: Path, built: dict[LabImage, list[layers.Layer]]) -> dict[LabImage, str]:
    """Put the images into the registry's storage, and return each one's reference by digest."""
    return {
        image: f"{REGISTRY}/{NAME}@{store_image(storage, NAME, image.label, CONFIG, its_layers)}"
        for image, its_layers in built.items()
    }


def _top_layer(rootfs: Path, image: LabImage) -> layers.Layer:
    with tempfile.TemporaryDirectory() as draft:
        _write_contents(Path(draft), image)
        return layers.layer(
            rootfs, fingerprint(Path(draft)), lambda tree: shutil.copytree(draft, tree, dirs_exist_ok=True)
        )


def _write_contents(root: Path, image: LabImage) -> None:
    site_packages, version = root / SITE_PACKAGES, image.version.removeprefix("v")
    install_standin(root, "engine", {"usr/local/bin/vllm": "main"})
    identity = {"label": image.label, "version": version, "faults": image.faults, "transformers": image.transformers}
    write(root / "etc/standin-engine.json", json.dumps({**identity, "port": image.port}) + "\n")
    skeleton.write(site_packages, image.version)
    write(site_packages / "entrypoints/entrypoint_main.py", ENTRYPOINT)

    distributions = {
        "habana-torch-plugin": image.gaudi_sw,
        "torch": TORCH_FORK,
        "transformers": image.transformers,
        "vllm": f"{version}+empty",
        "vllm_gaudi": image.plugin_version,
    }
    for name, release in distributions.items():
        metadata = site_packages / f"{name.replace('-', '_')}-{release}.dist-info/METADATA"
        write(metadata, f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\nSummary: Stand-in\n")
    if image.plugin_version == BRANCH_BUILD:
        write(root / "workspace/vllm-gaudi/.git/HEAD", f"{BRANCH_COMMIT}\n")
    if image.port:
        write_port(root / "opt/gaudi-cookbook", site_packages, image.port)


def write_port(cookbook: Path, site_packages: Path, installed: str) -> None:
    """Write what building a model port leaves in an image: the folders of all ports, and the plugin of one."""
    for port in PORTS:
        plugin = f'[project.entry-points."vllm.general_plugins"]\n{port} = "{port}_port:register"\n'
        write(cookbook / "ports" / port / "pyproject.toml", plugin)
        write(cookbook / "ports" / port / "serving/chat_template.jinja", "{{ messages }}\n")
    metadata = site_packages / f"{installed}_port-1.0.dist-info"
    write(metadata / "METADATA", f"Metadata-Version: 2.1\nName: {installed}_port\nVersion: 1.0\nSummary: Stand-in\n")
    write(metadata / "entry_points.txt", f"[vllm.general_plugins]\n{installed} = {installed}_port:register\n")
