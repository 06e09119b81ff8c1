"""Trees of packages for the driver to work on, and the driver as a user runs it."""

import hashlib
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from selftest import Reproduction

from gaudi_fleet.lab.standins import skeleton

ROOT = Path(__file__).resolve().parents[2]
PACK = ROOT / "fixes"
PLUGIN_SOURCE = os.environ.get("VLLM_GAUDI_SRC")
OPT_IN = ["gemma4-required-tool-grammar", "gemma4-buffered-tool-args"]
# The fixes whose reproductions run without vllm_gaudi.
IN_VLLM_ALONE = {
    "logits-empty-guard",
    "logprobs-decode-guard",
    "moe-router-bias-load",
    "dropped-tensor-fatal",
    "rope-cpu-cache",
    "rank-exception-fatal",
    "xgrammar-generation-eos-stop",
    "gemma4-required-tool-grammar",
    "gemma4-buffered-tool-args",
}


def write_skeleton(root, version):
    skeleton.write(root, version)
    return root


def real_tree(root, release):
    """The release's vllm, and whether the vllm_gaudi beside it is real: the lab's skeleton stands in otherwise."""
    write_skeleton(root, release)
    shutil.rmtree(root / "vllm")
    shutil.copytree(ROOT / ".cache" / "fixes" / f"vllm-{release[1:]}" / "vllm", root / "vllm")
    is_real = bool(PLUGIN_SOURCE) and release == "v0.26.0"
    if is_real:
        shutil.rmtree(root / "vllm_gaudi")
        shutil.copytree(Path(PLUGIN_SOURCE) / "vllm_gaudi", root / "vllm_gaudi")
    return root, is_real


def python(*args, expect=None, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run([sys.executable, *args], env=environment, capture_output=True, text=True, timeout=600)
    assert "Traceback" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), done.stdout + done.stderr
    return done


def drive(root, *args, pack=PACK, expect=None):
    """With -S, which leaves the driver nothing but the standard library."""
    return python("-S", pack / "apply_all.py", "--root", root, *args, expect=expect)


def statuses(done):
    return {fix["id"]: fix["status"] for fix in json.loads(done.stdout)["fixes"]}


def listed():
    return json.loads(python("-S", PACK / "apply_all.py", "--list", "--json", expect=0).stdout)["fixes"]


def reproductions(fix_id):
    path = PACK / fix_id / "reproduce.py"
    names = runpy.run_path(str(path)) if path.exists() else {}
    return {name: each for name, each in names.items() if isinstance(each, Reproduction)}


def active(root):
    code = "import standin_fixes; print(*standin_fixes.active())"
    return set(python("-SBc", code, expect=0, PYTHONPATH=root).stdout.split())


def fingerprint(root):
    return {
        path.relative_to(root): path.is_file() and hashlib.sha256(path.read_bytes()).digest()
        for path in root.rglob("*")
    }


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
