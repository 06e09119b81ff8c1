"""Tests that our real vLLM patches apply to the stub vllm and vllm_gaudi packages that simulated test hosts use.

The stubs must then report which patches are active.
"""

import json
import subprocess
import sys

import pytest

from gaudi_fleet.lab.standins import skeleton
from support import REPOSITORY

DRIVER = REPOSITORY / "fixes" / "apply_all.py"
OPT_IN = ["gemma4-required-tool-grammar", "gemma4-buffered-tool-args"]


def bare_python(site_packages, *args):
    """No site-packages but the skeleton's: lab images have neither torch nor numpy."""
    command = [sys.executable, "-S", *args]
    done = subprocess.run(command, env={"PYTHONPATH": str(site_packages)}, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def active(site_packages):
    return set(bare_python(site_packages, "-c", "import standin_fixes; print(*standin_fixes.active())").split())


@pytest.mark.parametrize("version", ["v0.26.0", "v0.30.0"])
def test_the_whole_profile_and_the_opt_in_fixes_come_into_force(tmp_path, version):
    skeleton.write(tmp_path, version)
    assert active(tmp_path) == set()

    bare_python(tmp_path, DRIVER, "--profile", version, *OPT_IN)

    pack = json.loads(bare_python(tmp_path, DRIVER, "--list", "--json"))["fixes"]
    assert active(tmp_path) == {fix["id"] for fix in pack if version in fix["profiles"]} | set(OPT_IN)


def test_only_the_selected_fixes_are_active(tmp_path):
    skeleton.write(tmp_path, "v0.26.0")
    bare_python(tmp_path, DRIVER, "bad-words-index")
    assert active(tmp_path) == {"bad-words-index"}


def test_a_fix_whose_module_was_reinstalled_is_not_active(tmp_path):
    skeleton.write(tmp_path, "v0.26.0")
    bare_python(tmp_path, DRIVER, "bad-words-index")
    skeleton.write(tmp_path, "v0.26.0")
    assert active(tmp_path) == set()


def test_an_unknown_version_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"no skeleton of 'v9'"):
        skeleton.write(tmp_path, "v9")
