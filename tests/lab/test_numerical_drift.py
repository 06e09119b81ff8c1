"""Tests the drift probe in deploys to simulated hosts. It compares an engine's logprobs with a trusted recording.

The recording (the reference) must reach every host, and a new release or a card whose numbers differ is refused.
"""

import re

import pytest

from lab.rig import GEMMA, STATE, wait_for
from lab.traffic import Traffic


def references(rig, host, replica):
    return rig.read_all(host, f"{STATE}/references/gemma/{replica.record['current']['release']}.json")


def shared_reference(rig):
    """Return gemma's reference, which every replica's host and every state host must have alike."""
    replicas = rig.replicas("gemma")
    first, *others = (references(rig, host, replicas[0]) for host in {*rig.balancers, *(r.host for r in replicas)})
    assert all(other == first for other in others)
    assert [each["excuse"] for each in first] == [""]
    return first[0]["reference"]


def verdict(rig, replica):
    receipts = [each for each in rig.receipts(replica.host) if each["replica"] == replica.name]
    return next(result for result in receipts[-1]["results"] if result["probe"] == "drift")


def failed_probes(output):
    return set(re.findall(r"FAILED ([\w-]+):", output))


def test_a_drifted_release_never_gets_a_request(rig):
    before = shared_reference(rig)
    rig.set("gemma", image="drifted")
    with Traffic(rig) as traffic:
        output = rig.deploy(status=1)
        traffic.goes_on()
    traffic.assert_lossless()
    assert (traffic.labels(), rig.labels("gemma")) == ({"v0.26.0"}, ["v0.26.0"] * 2)
    assert failed_probes(output) == {"drift"}
    assert re.search(r"got top-1 agreement 0\.\d+, margin .* the worst passage is .* accept-drift=gemma", output)
    assert shared_reference(rig) == before


@pytest.mark.full
def test_an_upgrade_inherits_the_reference_an_accepted_one_replaces_it_and_a_rollback_has_its_own(rig):
    first = shared_reference(rig)
    rig.set("gemma", image="v0.30.0", replicas=3)
    rig.deploy()
    assert shared_reference(rig) == first
    assert all(f"tokens of {first['source']}" in verdict(rig, each)["measured"] for each in rig.replicas("gemma"))

    rig.set("gemma", image="drifted")
    output = rig.deploy("--data", "accept-drift=gemma")
    assert re.search(r"drift: only reported, since the operator has accepted it: .*got top-1 agreement", output)
    assert shared_reference(rig)["source"].startswith("drifted on ")
    assert "Nothing to do." in rig.deploy()

    rig.cli("rollback", "gemma")
    assert (rig.labels("gemma"), shared_reference(rig)) == (["v0.30.0"] * 3, first)


@pytest.mark.full
def test_a_bad_card_is_kept_out_with_no_controller(rig):
    with rig.editing() as fleet:
        fleet["timers"] |= {"watch_interval": "300ms", "recheck_interval": "1s"}
    rig.deploy()
    good, bad = rig.replicas("gemma")
    rig.inject(bad, "drift")
    try:
        assert f"the tokens of {shared_reference(rig)['source']}" in rig.cli("probe", "gemma", "--only=drift", status=1)
        rig.inject(bad, "drift", "miss-needle")  # The watchdog sees this one, and has the gate probe again.
        wait_for(lambda: rig.up("gemma") == [good.name], "the watchdog")
        rig.inject(bad, "drift")
        wait_for(lambda: only_drift_failed(rig.receipts(bad.host), bad), "the probes")
        assert rig.up("gemma") == [good.name]
    finally:
        rig.inject(bad)
    rig.deploy()


def only_drift_failed(receipts, replica):
    newest = [each for each in receipts if each["replica"] == replica.name][-1]
    return [result["probe"] for result in newest["results"] if result["verdict"] != "pass"] == ["drift"]


@pytest.mark.full
def test_a_fleet_with_no_reference_gives_one_while_it_serves_and_restarts_nothing(rig):
    def forget():
        for host in (*rig.gaudi, *rig.balancers):
            rig.run(host, f"rm -rf {STATE}/references/gemma")

    containers = rig.containers()
    forget()
    assert "recording a reference" in rig.deploy()
    assert (bool(shared_reference(rig)), rig.containers()) == (True, containers)
    forget()
    rig.set("gemma", image="drifted")
    assert failed_probes(rig.deploy(status=1)) == {"drift"}


@pytest.mark.full
def test_a_file_from_another_server_becomes_the_reference(rig, tmp_path):
    url, file = f"http://{rig.lab.hosts['lb1'].address}:8001", tmp_path / "trusted.json"
    rig.start("gaudi-fleet", "reference", "--url", url, "--recipe", GEMMA, "--out", str(file)).ends()
    containers = rig.containers()
    rig.set("gemma", probes={"drift": {"reference": str(file)}})
    rig.deploy()
    assert (shared_reference(rig)["source"], rig.containers()) == (str(file), containers)
    rig.set("gemma", image="drifted")
    assert f"the tokens of {file}" in rig.deploy(status=1)
