"""Starts `vllm serve` with the real vllm-gaudi on a CPU, on loopback, with a model recipe's environment and flags.

The package in shim/ takes the place of Intel's PyTorch bridge.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import yaml
from architectures import ARCHITECTURES
from client import Client
from fix_trees import copy_upstream, drive

from lab.rig import wait_for

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SHIM = HERE / "shim"
VLLM = ROOT / ".cache/fixes/vllm-0.26.0/vllm"
VLLM_CACHE = ROOT / ".cache/plugin/vllm"  # where vLLM remembers what it has learnt of a model's class
VLLM_METADATA = "Metadata-Version: 2.1\nName: vllm\nVersion: 0.26.0\n"
ON_THE_CPU = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HPU_CPU_FLOAT32": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


@dataclass(frozen=True)
class Setup:
    """A recipe's own settings, but in float32, on fewer ranks, and with the tiny model's tokenizer."""

    model: str
    pack: bool = True
    without: str = ""  # the fixes that are left out of the pack, with spaces between them
    ranks: int = 1
    flags: tuple[str, ...] = ()  # which come last, and so win
    env: tuple[tuple[str, str], ...] = ()

    @property
    def recipe(self):
        if self.model in ARCHITECTURES:
            return ARCHITECTURES[self.model].recipe
        return yaml.safe_load((ROOT / "recipes" / self.model / "recipe.yaml").read_text())["gaudi"]

    @property
    def driver_args(self):
        required = [fix for fix in self.recipe["required_fixes"] if fix != "gemma4-bos-tokenizer"]
        return ("--profile", "v0.26.0", *required) if self.pack else ()

    def __str__(self):
        fixes = f"without {self.without}" if self.without else "pack" if self.pack else "stock"
        return f"{self.model.rpartition('/')[2]}, {fixes}" + (f", {self.ranks} ranks" if self.ranks > 1 else "")


def write_tree(root, plugin, driver_args=(), without=""):
    """Copies vLLM and the plugin into a folder, and runs the fix driver on it as a launch does."""
    copy_upstream(root, "v0.26.0", plugin)
    for metadata in plugin.glob("*.dist-info"):
        shutil.copytree(metadata, root / metadata.name)
    (root / "vllm-0.26.0.dist-info").mkdir()
    (root / "vllm-0.26.0.dist-info/METADATA").write_text(VLLM_METADATA)
    if driver_args:
        drive(root, *driver_args, expect=0)
    if without:  # The driver would bring it back if another fix needs it.
        path = root / "vllm/_fleet_fixes/applied.json"
        applied = json.loads(path.read_text())
        for fix in without.split():
            del applied[fix]
        path.write_text(json.dumps(applied))
    return root


class DidNotStart(Exception):
    """Its argument is the engine's log."""


class Server(Client):
    def __init__(self, setup, folder, scratch):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        super().__init__(f"http://127.0.0.1:{self.port}")
        self.setup, self.folder, self.scratch = setup, folder, scratch

    @property
    def log(self):
        return (self.scratch / "engine.log").read_text(errors="replace")

    def start(self, tree):
        recipe = self.setup.recipe
        env = os.environ | recipe["env"] | ON_THE_CPU | dict(self.setup.env)
        env |= {
            "PYTHONPATH": f"{SHIM}:{tree}",
            "HPU_CPU_STORE": str(self.scratch),
            "VLLM_CACHE_ROOT": str(VLLM_CACHE),
        }
        argv = [
            *("setpriv", "--pdeathsig=TERM"),  # so that it ends even if the tests are killed
            *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", self.folder, *recipe["serve_args"]),
            *("--host=127.0.0.1", f"--port={self.port}", "--dtype=float32", f"--tokenizer={self.folder}"),
            *(f"--tensor-parallel-size={self.setup.ranks}", *self.setup.flags),
        ]
        with (self.scratch / "engine.log").open("w") as log:
            self.process = subprocess.Popen(
                argv, env=env, cwd=self.scratch, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
            )
        wait_for(lambda: self.process.poll() is not None or self.is_alive(), "the engine to start", timeout=900)
        if not self.is_alive():
            raise DidNotStart(self.log)

    def is_alive(self):
        try:
            return self.http.get("/health").is_success
        except httpx.TransportError:
            return False

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.http.close()
