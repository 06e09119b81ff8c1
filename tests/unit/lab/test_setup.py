"""Tests setting up the lab (simulated hosts): its prerequisites, its project folder, its build cache and cgroups."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from gaudi_fleet.errors import FleetError, InputError
from gaudi_fleet.lab import cache, cgroups, images, machine, project
from gaudi_fleet.lab.lab import Lab
from gaudi_fleet.lab.topology import topology


@pytest.fixture(autouse=True)
def _as_root_with_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(sys, "platform", "linux")


def test_lab_says_that_it_needs_root(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(FleetError, match=r"needs root.*sudo"):
        Lab(tmp_path).up()


def test_lab_says_that_it_needs_linux(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(FleetError, match="Linux"):
        Lab(tmp_path).up()


def test_missing_programs_are_named_with_their_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FleetError, match="needs ip, ssh; run: apt-get install iproute2 openssh-client"):
        machine.require("ip", "ssh")


def test_lab_leaves_a_real_project_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "require", lambda *programs: None)
    (tmp_path / "deploy.py").write_text("mine")
    with pytest.raises(InputError, match=r"has a deploy\.py of its own"):
        Lab(tmp_path).up()
    assert [path.name for path in tmp_path.iterdir()] == ["deploy.py"]


def test_edits_to_an_earlier_labs_project_are_kept(tmp_path):
    for text in ("first", "second", "second", "third"):
        project.save(tmp_path, {"lab.yaml": text}, say=print)
    kept = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert kept == {"lab.yaml": "third", "lab.yaml.~1~": "first", "lab.yaml.~2~": "second"}


def test_down_removes_no_folder_that_is_not_a_labs_state(tmp_path):
    (tmp_path / ".lab").mkdir()
    (tmp_path / project.STATE).write_text(f"{tmp_path}\n")
    assert Lab(tmp_path).down() is False
    assert (tmp_path / project.STATE).exists()


@pytest.mark.parametrize(("balancers", "state_hosts"), [(0, ["gaudi01"]), (2, None)])
def test_lab_with_no_balancer_keeps_its_state_on_a_gaudi_host(tmp_path, balancers, state_hosts):
    texts = project.render(tmp_path, topology(2, balancers), dict.fromkeys(images.IMAGES, "image@sha256:0"))
    assert yaml.safe_load(texts["inventory/lab.yaml"]).get("state_hosts") == state_hosts


def test_cache_builds_once_for_concurrent_callers_and_again_for_other_inputs():
    builds = []
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda n: cache.cached("things", n % 2, builds.append), range(16)))
    assert len(builds) == len(folders) == 2


def test_cache_keeps_nothing_of_a_failed_build():
    def fail(folder):
        (folder / "half").touch()
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        cache.cached("things", 1, fail)
    folder = cache.cached("things", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_fingerprint_follows_content_and_not_time(tmp_path):
    (file := tmp_path / "main.py").write_text("a")
    first = cache.fingerprint(tmp_path)
    os.utime(file, (0, 0))
    assert cache.fingerprint(tmp_path) == first
    file.write_text("b")
    assert cache.fingerprint(tmp_path) != first


V1 = "cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0\n"


@pytest.mark.parametrize(
    ("mounts", "membership", "folder"),
    [
        ("cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n", "0::/user.slice/a.scope\n", "/sys/fs/cgroup/user.slice/a.scope"),
        (V1 + "cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\n", "1:cpu:/b\n0::/\n", "/sys/fs/cgroup/unified"),
    ],
)
def test_own_cgroup_is_found_with_version_2_alone_or_beside_version_1(mounts, membership, folder):
    assert cgroups.own_cgroup(mounts, membership) == Path(folder)


def test_cgroup_version_1_alone_is_refused():
    with pytest.raises(FleetError, match="needs cgroup v2"):
        cgroups.own_cgroup(V1, "1:cpu:/\n")
