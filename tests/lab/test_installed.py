"""Tests that gaudi-fleet builds a complete wheel, and works when it is installed outside any checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tomllib

from gaudi_fleet.lab.lab import Lab
from lab.rig import GEMMA, Rig
from lab.traffic import SHORT, call, client, stream

ROOT = Path(__file__).parents[2]


def sh(*argv, cwd, status=0):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def checkout(folder):
    """Copy the tracked files, because a build leaves folders behind."""
    (folder / "source").mkdir()
    sh("cp", "--no-dereference", "--parents", *tracked_files(), folder / "source", cwd=ROOT)
    return folder / "source"


def tracked_files():
    return sh("git", "ls-files", cwd=ROOT).splitlines()


def source_zip(folder):
    """Archive the source as GitHub does. pip unpacks each link as a text file that holds the link's target."""
    with zipfile.ZipFile(folder / "source.zip", "w") as archive:
        for name in tracked_files():
            if (ROOT / name).is_symlink():
                archive.writestr(f"source/{name}", os.readlink(ROOT / name))
            else:
                archive.write(ROOT / name, f"source/{name}")
    return folder / "source.zip"


def sdist(folder):
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    sh(*new_environment(folder), "install", "--no-compile", *requirements, cwd=folder)
    build = f"from setuptools import build_meta; build_meta.build_sdist({str(folder)!r})"
    sh(folder / "venv/bin/python", "-c", build, cwd=checkout(folder))
    return next(folder.glob("*.tar.gz"))


def new_environment(folder):
    """Create FOLDER/venv, and return the pip command that installs into it."""
    sh(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    return sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"


def wheel(folder, source=source_zip):
    sh(sys.executable, "-m", "pip", "wheel", "--no-deps", source(folder), cwd=folder)
    return next(folder.glob("*.whl"))


def checksums(path):
    with zipfile.ZipFile(path) as archive:
        return {entry.filename: entry.CRC for entry in archive.infolist()}


@pytest.mark.full
def test_a_checkout_a_source_zip_and_an_sdist_build_the_same_complete_wheel(tmp_path_factory):
    built = [checksums(wheel(tmp_path_factory.mktemp("build"), source)) for source in (checkout, source_zip, sdist)]
    assert built[1] == built[0]
    assert built[2] == built[0]
    folders = ("src/gaudi_fleet/", "roles/", "fixes/", "recipes/", "templates/")
    files = [name for name in tracked_files() if name.startswith(folders) and not (ROOT / name).is_symlink()]
    expected = {f"gaudi_fleet/{name.removeprefix('src/gaudi_fleet/')}" for name in files}
    assert {name for name in built[0] if ".dist-info/" not in name} == expected


@pytest.mark.full
def test_an_editable_install_reads_the_checkout(tmp_path):
    source = checkout(tmp_path)
    sh(*new_environment(tmp_path), "install", "--no-deps", "--editable", source, cwd=tmp_path)
    (source / "fixes/added.py").write_text("print('from the checkout')")
    assert sh("venv/bin/python", "-c", "import gaudi_fleet.fixes.added", cwd=tmp_path) == "from the checkout\n"


def git_url(_):
    return f"git+{ROOT.as_uri()}@{sh('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.full)])
def test_init_the_lab_and_a_deploy_work_from_a_fresh_environment(tmp_path, source):
    pip = new_environment(tmp_path)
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
