"""Helps tests to copy real or skeleton vllm and vllm_gaudi packages into a folder, and to run apply_all.py on them."""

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
    "qwen3-strict-think-end",
    "structured-outputs-auto-whitespace",
    "glm45v-box-tokens",
    "gptoss-harmony-parse-recovery",
    "glm4-moe-3d-input",
    "gptoss-moe-3d-input",
    "vllm-long-prefill-share",
    "llama4-tools-lenient",
}


def write_skeleton(root, version):
    skeleton.write(root, version)
    return root


def real_tree(root, release):
    """The release's vllm, and whether the vllm_gaudi beside it is real: the lab's skeleton stands in otherwise."""
    write_skeleton(root, release)
    is_real = bool(PLUGIN_SOURCE) and release == "v0.26.0"
    copy_upstream(root, release, Path(PLUGIN_SOURCE) if is_real else None)
    return root, is_real


def copy_upstream(root, release, plugin):
    """Put the release's vllm into a folder, and the vllm_gaudi of `plugin` unless that is None."""
    packages = [
        ROOT / ".cache" / "fixes" / f"vllm-{release[1:]}" / "vllm",
        *([plugin / "vllm_gaudi"] if plugin else []),
    ]
    for package in packages:
        shutil.rmtree(root / package.name, ignore_errors=True)
        shutil.copytree(package, root / package.name)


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


def opt_in():
    return [fix["id"] for fix in listed() if fix["kind"] == "opt-in"]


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
