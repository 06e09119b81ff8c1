"""A user who has only the installed package, outside any checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gaudi_fleet.lab.lab import Lab
from lab.rig import GEMMA, Rig
from lab.traffic import SHORT, call, client, stream

ROOT = Path(__file__).parents[2]


def sh(*argv, cwd, status=0):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def wheel(folder):
    """From a copy, since a build leaves folders behind."""
    files = sh("git", "ls-files", cwd=ROOT).splitlines()
    (folder / "source").mkdir()
    sh("cp", "--no-dereference", "--parents", *files, folder / "source", cwd=ROOT)
    sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "./source", cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}@{sh('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.full)])
def test_init_the_lab_and_a_deploy_work_from_a_fresh_environment(tmp_path, source):
    sh(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = sys.executable, "-m", "pip", "--python", "venv/bin/python"
    sh(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source(tmp_path), cwd=tmp_path)
    command = tmp_path / "venv/bin/gaudi-fleet"

    sh(command, "init", "mine", cwd=tmp_path)
    assert "digest" in sh(command, "check", "inventory/prod.py", cwd=tmp_path / "mine", status=2)

    lab = Lab(tmp_path / "lab")
    try:
        sh(command, "lab", "up", "lab", "--hosts", "1", cwd=tmp_path)
        rig = Rig(lab)
        rig.set("gemma", replicas=1)
        rig.set("laguna", replicas=1)
        sh(command, "lab", "exec", "lab", "--", "pyinfra", "-y", "inventory/lab.py", "deploy.py", cwd=tmp_path)
        assert call(lab, lambda: stream(client(lab, "gemma"), GEMMA, SHORT)).outcome == "good"
        assert "Nothing to do." in rig.deploy()  # the checkout has the same agent, fixes and templates
    finally:
        lab.down()
