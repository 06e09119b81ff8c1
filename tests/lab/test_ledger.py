"""Tests the ledger (the fleet's deployment record) end to end, while the hosts that store its copies come and go.

A hold (cordon) that has ended must stay ended, the history must lose no run, and a balancer that has missed a change
must be reported.
"""

import contextlib
import hashlib
import subprocess

import pytest

from lab.rig import STATE

KEYS = {"old": "planted-old-key-51c2", "new": "planted-new-key-9e07"}


@contextlib.contextmanager
def away(rig, host):
    """Keep the controller from a host, which goes on serving."""
    rig.run(host, "systemctl stop ssh")
    try:
        yield
    finally:
        rig.run(host, "systemctl start ssh")


def answer(rig, balancer, key=None):
    header = ["-H", f"Authorization: Bearer {KEYS[key]}"] if key else []
    url = f"http://{rig.lab.hosts[balancer].address}:8001/v1/models"
    curl = ["curl", "-s", "-m5", "-o/dev/null", "-w%{http_code}", *header, url]
    return int(subprocess.run(rig.lab.command(curl), capture_output=True, text=True).stdout)


def use_keys(rig, *names):
    for name in names:
        (rig.lab.folder / f"{name}.key").write_text(KEYS[name])
    rig.set("gemma", api_keys=[{"file": f"{name}.key"} for name in names])


@pytest.mark.full
def test_an_ended_hold_stays_ended_and_no_run_is_lost_from_the_history(rig):
    rig.cli("hold", "gemma-1", "--reason", "first")
    with away(rig, "lb2"):
        rig.cli("unhold", "gemma-1")
        rig.cli("hold", "gemma-2", "--reason", "second")
    with away(rig, "lb1"):
        rig.set("gemma", drain_timeout="7m")
        rig.deploy(status=1)
    rig.deploy()
    assert [hold["replica"] for hold in rig.json("status")["holds"]] == ["gemma-2"]
    assert rig.up("gemma") == ["gemma-1"]
    commands = [entry["command"] for entry in rig.json("history")["history"]]
    assert commands[-5:] == ["hold gemma-1", "unhold gemma-1", "hold gemma-2", "deploy", "deploy"]
    assert [host for host in rig.lab.hosts if rig.read_all(host, f"{STATE}/ledger.json")] == ["lb1", "lb2"]
    rig.cli("unhold", "gemma-2")


@pytest.mark.full
def test_a_balancer_that_missed_the_revocation_of_a_key_is_reported(rig):
    use_keys(rig, "old", "new")
    rig.deploy()
    use_keys(rig, "new")
    with away(rig, "lb2"):
        output = rig.deploy(status=1)
    assert (answer(rig, "lb1", "old"), answer(rig, "lb2", "old")) == (401, 200)
    for command in ("status", "doctor"):
        (problem,) = rig.json(command, status=1)["problems"]
        assert (problem["where"], problem["what"].partition(":")[0]) == ("lb2", "is behind")
    assert f"revoked {hashlib.sha256(KEYS['old'].encode()).hexdigest()[:8]}" in output
    rig.deploy()
    assert answer(rig, "lb2", "old") == 401
    rig.cli("status")


def test_an_older_checkout_cannot_open_a_service_in_silence(rig):
    use_keys(rig, "new")
    rig.deploy()
    rig.restore_files()
    assert "gemma would lose its last key and its firewall" in rig.deploy(status=2)
    assert answer(rig, "lb1") == 401

    assert "EXPOSE loses its last key and its firewall" in rig.deploy("--data", "expose=gemma")
    assert answer(rig, "lb1") == 200


@pytest.mark.full
def test_a_plan_that_was_saved_without_the_keys_is_deployed_with_them_once(rig):
    use_keys(rig, "new")
    (rig.lab.folder / "new.key").unlink()
    assert "new.key (cannot be read" in rig.json("plan", "--out", "plan.json")["not_compared"][0]
    use_keys(rig, "new")
    rig.deploy("--data", "plan=plan.json")
    assert (answer(rig, "lb1"), answer(rig, "lb1", "new")) == (401, 200)
    assert "this plan no longer holds" in rig.deploy("--data", "plan=plan.json", status=1)
    (rig.lab.folder / "new.key").unlink()
    assert "Nothing to do." in rig.cli("plan", "--exit-code")
