"""Tests that a pyinfra run saves the bytecode of gaudi-fleet's modules, and not of the user's, for a faster next start.

The inventory's call of `use_fleet` turns this on.
"""

import os
import subprocess
import sys
from pathlib import Path

from support.spec_project import fleet_text, in_project, write  # noqa: F401


def test_under_pyinfra_our_bytecode_is_saved_and_the_users_is_not(in_project, tmp_path):  # noqa: F811
    write("fleet.yaml", fleet_text())
    write("inventory.py", 'from gaudi_fleet import use_fleet\nuse_fleet("fleet.yaml")\nimport users_helper\n')
    write("users_helper.py", "import gc\nprint('collecting:', gc.isenabled())\n")
    write("deploy.py", "")
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")}
    command = [Path(sys.executable).with_name("pyinfra"), "-y", "inventory.py", "deploy.py"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert "collecting: True" in done.stdout, done.stderr
    saved = {path.name.partition(".")[0] for path in (tmp_path / "bytecode").rglob("*.pyc")}
    assert {"fleet_file", "adapter"} <= saved
    assert "users_helper" not in saved
