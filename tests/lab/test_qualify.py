"""Tests that `gaudi-fleet qualify` takes a replica out of traffic, runs acceptance checks on it, and puts it back.

The checks run from the replica's own host.
"""

import json
import signal

import pytest

from lab.rig import INVENTORY, STATE, wait_for


def verdicts(report):
    return {each["check"]: each["verdict"] for each in report["checks"]}


def test_the_checks_of_a_host_pass_and_the_replica_returns(rig, tmp_path):
    only = "cards,doctor,soak,stability,starts"
    report = rig.json("qualify", "gemma-1", "--only", only, "--minutes", "0.02", "--out", str(tmp_path / "r"))
    print((tmp_path / "r.md").read_text())
    assert verdicts(report) == dict.fromkeys(only.split(","), "pass") | {"starts": "info"}
    assert report["versions"].items() >= {"image": "v0.26.0", "vllm-gaudi": "0.26.0", "cards": "HL-225"}.items()
    assert rig.up("gemma") == ["gemma-1", "gemma-2"]


@pytest.mark.full
def test_the_healthy_lab_passes_every_check(rig, tmp_path):
    report = rig.json("qualify", "laguna-1", "--minutes", "0.05", "--out", str(tmp_path / "r"))
    print((tmp_path / "r.md").read_text())
    assert report["passed"]
    assert "skipped" not in verdicts(report).values()


@pytest.mark.full
def test_a_sick_card_fails_and_ctrl_c_keeps_the_report_and_returns_the_replica(rig, tmp_path):
    replica, out = rig.replicas("gemma")[0], tmp_path / "r.json"
    group = "/sys/class/accel/accel0/device/iommu_group/type"
    before = rig.run(replica.host, f"cat {group}; echo DMA-FQ >{group}").stdout.strip()
    try:
        qualify = rig.start("gaudi-fleet", "qualify", INVENTORY, replica.name, "--only=doctor,soak", "--out", str(out))
        wait_for(lambda: out.exists() and "doctor" in out.read_text(), "the first check")
    finally:
        rig.run(replica.host, f"echo {before} >{group}")
    assert replica.name not in rig.up("gemma")
    qualify.process.send_signal(signal.SIGINT)
    assert "unfinished, FAILED doctor" in qualify.ends(1)
    rig.await_up("gemma")
    assert [hold for file in rig.read_all(replica.host, f"{STATE}/holds.json") for hold in file["holds"]] == []
    assert not json.loads(out.read_text())["complete"]
