"""Tests the cgroup limits of one lab (a set of simulated hosts), and the cap on the hosts of all labs on a machine.

The cgroups are fake folders.
"""

import os
import re
from pathlib import Path

import pytest

from gaudi_fleet.errors import FleetError
from gaudi_fleet.lab import capacity, cgroups, limits
from gaudi_fleet.lab.capacity import Claim
from gaudi_fleet.lab.files import write

MACHINE = limits.Resources(cores=2, memory=24 * 2**30, tasks=32768)


def written(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("cgroup.")]
    return {str(path.relative_to(folder)): int(path.read_text()) for path in files}


def test_version_2_takes_all_the_limits_where_it_has_the_controllers(tmp_path):
    write(tmp_path / "cgroup.controllers", "cpuset cpu io memory pids\n")
    assert limits.apply(tmp_path, {}, MACHINE) == []
    assert written(tmp_path) == {"cpu.weight": 200, "cpu.max": 180_000, "memory.max": 18 * 2**30, "pids.max": 8192}


def test_version_1_takes_the_limits_that_version_2_lacks(tmp_path):
    write(tmp_path / "two/cgroup.controllers", "pids\n")
    assert limits.apply(tmp_path / "two", {name: tmp_path / name for name in ("cpu", "memory")}, MACHINE) == []
    assert written(tmp_path) == {
        "cpu/cpu.shares": 2048,
        "cpu/cpu.cfs_quota_us": 180_000,
        "memory/memory.limit_in_bytes": 18 * 2**30,
        "two/pids.max": 8192,
    }


def test_a_controller_that_is_absent_or_cannot_be_written_is_named(tmp_path):
    version_1 = {"memory": tmp_path / "not-mounted/lab", "pids": tmp_path / "pids"}
    assert limits.apply(tmp_path, version_1, MACHINE) == ["cpu", "memory"]


def test_own_version_1_cgroups_are_found_when_controllers_share_a_mount():
    mounts = "cgroup /c/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\ncgroup /c/memory cgroup rw,memory 0 0\n"
    own = cgroups.own_version_1_cgroups(mounts, "4:memory:/a:b\n3:pids:/\n2:cpu,cpuacct:/\n0::/x\n")
    assert own == {"memory": Path("/c/memory/a:b"), "cpu": Path("/c/cpu,cpuacct"), "cpuacct": Path("/c/cpu,cpuacct")}


@pytest.mark.parametrize(
    ("files", "parent"),
    [
        ({}, "slice/scope"),
        ({"slice/cgroup.subtree_control": "cpu memory pids", "cgroup.subtree_control": "cpu memory pids"}, "slice"),
        ({"slice/cgroup.subtree_control": "memory pids", "cgroup.subtree_control": "cpu memory pids"}, "."),
        ({"cgroup.subtree_control": "cpu memory pids", "slice/scope/cpu.max": "max 100000"}, "."),
        ({"cgroup.subtree_control": "cpu memory pids", "slice/scope/cpu.max": "50000 100000"}, "slice/scope"),
        ({"cgroup.subtree_control": "cpu memory pids", "slice/memory.max": "1073741824"}, "slice/scope"),
        ({"cgroup.subtree_control": "cpu memory pids", "slice/memory.high": "1073741824"}, "slice/scope"),
    ],
)
def test_the_labs_cgroup_goes_where_it_gets_controllers_and_escapes_no_limit(tmp_path, files, parent):
    passing_nothing = {f"{folder}/cgroup.subtree_control": "" for folder in (".", "slice", "slice/scope")}
    for name, text in [*passing_nothing.items(), *files.items()]:
        write(tmp_path / name, text)
    assert limits.parent_with_controllers(tmp_path / "slice/scope") == tmp_path / parent


@pytest.fixture
def claim(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "CLAIMS", tmp_path / "claims")
    return lambda folder, hosts, say=print, wait=0: capacity.claimed(Claim(folder, hosts), 12, say, wait)


def test_a_lab_beyond_the_cap_is_refused_with_the_labs_that_are_up(claim):
    with claim("/a b", 6), claim("/c", 6), pytest.raises(FleetError) as refusal, claim("/d", 2):
        pass
    assert re.search(r"at most 12 lab hosts.*needs 2.*gaudi-fleet lab down ('/a b'|/c)", str(refusal.value))
    assert "6 in /a b" in str(refusal.value)


def test_a_lab_larger_than_the_cap_runs_alone(claim):
    with claim("/large", 20), pytest.raises(FleetError, match="20 in /large"), claim("/small", 2):
        pass


def test_a_claim_lasts_as_long_as_its_supervisor_and_the_next_lab_waits_for_that(claim):
    with claim("/first", 12) as descriptor:
        supervisors_copy = os.dup(descriptor)
    said = []

    def end_the_first(line):
        said.append(line)
        os.close(supervisors_copy)

    with claim("/second", 2, end_the_first, wait=30):
        assert len(list(capacity.CLAIMS.glob("*.json"))) == 1
    assert len(said) == 1
    assert "12 in /first. Waiting up to 30 s" in said[0]
