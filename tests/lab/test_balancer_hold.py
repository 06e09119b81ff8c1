"""Tests that a load balancer that is cordoned with `gaudi-fleet hold` fails its /health but still answers requests."""

import subprocess

import pytest

from lab.rig import GEMMA, INVENTORY, wait_for
from lab.traffic import LONG, Request, client, inside, stream


def health(rig, balancer):
    curl = ["curl", "-s", "-m5", "-o/dev/null", "-w%{http_code}", f"{rig.lab.hosts[balancer].address}:8001/health"]
    return int(subprocess.run(rig.lab.command(curl), capture_output=True, text=True).stdout)


def test_a_held_balancer_fails_its_health_and_finishes_its_streams(rig):
    with inside(rig.lab) as executor, client(rig.lab, "gemma", "lb2") as api:
        hold = rig.start("gaudi-fleet", "hold", INVENTORY, "lb2", "--reason", "new kernel")
        wait_for(lambda: hold.process.poll() is not None or health(rig, "lb2") == 503, "lb2's /health to fail")
        executor.submit(stream, api, GEMMA, LONG, straggler := Request())
        assert "lb2  drained" in hold.ends()
        assert straggler.outcome == "good"
    assert (health(rig, "lb1"), health(rig, "lb2")) == (200, 503)

    rig.run("lb2", "systemctl restart gaudi-balancer")
    wait_for(lambda: len(rig.up("gemma", "lb2")) == 2, "lb2 to have its replicas again")
    assert health(rig, "lb2") == 503
    rig.cli("unhold", "lb2")
    assert health(rig, "lb2") == 200


@pytest.mark.full
def test_a_held_balancer_may_be_stopped_and_a_deploy_leaves_it_so(rig):
    rig.cli("hold", "lb2", "--reason", "new HAProxy")
    rig.run("lb2", "systemctl stop gaudi-balancer")
    rig.deploy()
    assert (rig.json("status")["problems"], health(rig, "lb2")) == ([], 0)
    assert "a deploy starts it" in rig.cli("unhold", "lb2")
    rig.deploy()
    assert health(rig, "lb2") == 200
