"""Tests that `gaudi-fleet bench` takes a replica out of traffic while it measures, and puts it back afterwards."""

import json
import signal

import pytest

from lab.rig import INVENTORY, STATE, wait_for


@pytest.mark.full
def test_a_replica_is_out_of_traffic_for_the_sweep_alone_even_after_ctrl_c(rig, tmp_path):
    replica, out = rig.replicas("gemma")[0], tmp_path / "run.json"
    load = ("--concurrency", "2", "--context", "128", "--rounds", "100", "--output-tokens", "50", "--out", str(out))
    bench = rig.start("gaudi-fleet", "bench", INVENTORY, replica.name, *load)
    bench.says(f"{replica.name} is held")
    wait_for(out.exists, "the first row")
    rig.inject(replica, "stall")  # Now the round can end only if the client hangs up.
    assert replica.name not in rig.up("gemma")
    assert rig.run("lb1", "flock --nonblock /run/gaudi-fleet/lock true", check=False).returncode == 0

    bench.process.send_signal(signal.SIGINT)
    bench.says(f"letting {replica.name} back")
    bench.process.send_signal(signal.SIGINT)
    rig.inject(replica)
    assert "unfinished; kept" in bench.ends(1)
    rig.await_up("gemma")
    assert [hold for file in rig.read_all(replica.host, f"{STATE}/*.json") for hold in file["holds"]] == []
    results = json.loads(out.read_text())
    assert (results["target"]["name"], results["target"]["image"]) == (f"{replica.host} {replica.name}", "v0.26.0")
    assert (results["rows"][0]["errors"], results["rows"][0]["output_tokens"]) == (0, 50)


@pytest.mark.full
def test_a_hold_of_somebody_else_is_used_and_left_in_place(rig, tmp_path):
    load = ("--concurrency", "2", "--context", "128", "--output-tokens", "4", "--out", str(tmp_path / "run"))
    rig.cli("hold", "gemma-1", "--reason", "tuning")
    assert rig.json("bench", "gemma-1", *load)["complete"]
    assert "gemma-1" not in rig.up("gemma")
    rig.cli("unhold", "gemma-1")


@pytest.mark.full
def test_a_finished_sweep_waits_for_the_lock_and_then_lets_the_replica_back(rig, tmp_path):
    out = tmp_path / "run.json"
    load = ("--concurrency", "1", "--context", "128", "--rounds", "10", "--output-tokens", "50", "--out", str(out))
    bench = rig.start("gaudi-fleet", "bench", INVENTORY, "gemma-1", *load)
    wait_for(out.exists, "the first row")
    rig.run("lb1", "systemd-run --unit=other-run flock /run/gaudi-fleet/lock sleep 600")
    try:
        bench.says("waiting for the fleet's lock")
    finally:
        rig.run("lb1", "systemctl stop other-run")
    assert "probed again, and serving" in bench.ends()
    rig.await_up("gemma")
