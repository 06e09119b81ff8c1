"""Tests that `gaudi-fleet heal` replaces the replicas of a lost host, and lets the host back when it returns.

The replicas fill the simulated hosts gaudi01 and gaudi02, and gaudi03 is spare.
"""

import time

import openai
import pytest

from lab.rig import INVENTORY, PORTS, STATE, wait_for
from lab.traffic import Traffic, call, client

AFTER = 5


def layout(rig):
    return [(replica.host, replica.name, replica.label) for replica in rig.replicas()]


def holds(rig):
    return [hold["host"] for hold in rig.read_all("lb1", f"{STATE}/ledger.json")[0]["holds"]]


def is_whole(rig):
    return all(len(rig.up(service, balancer)) == 2 for service in PORTS for balancer in rig.balancers)


def is_over(rig):
    (ledger,) = rig.read_all("lb1", f"{STATE}/ledger.json")
    return not ledger["absences"] and ledger["history"][-1]["result"] != "unfinished"


def lose(rig, *hosts):
    for host in hosts:
        rig.lab.cut(host)
    left = 2 - len(hosts)
    wait_for(lambda: all(len(rig.up(s, b)) == left for s in PORTS for b in rig.balancers), "the balancers to notice")


def heal(rig, after="1s", status=0):
    return rig.json("heal", "--after", after, status=status)


def watch(rig, after):
    command = rig.start("gaudi-fleet", "heal", INVENTORY, "--watch", "--after", f"{after}s")
    command.says("gemma: 2 of 2 serving")
    return command


def reconnect(rig, host):
    rig.lab.reconnect(host)
    wait_for(lambda: rig.run("lb1", f"bash -c ': </dev/tcp/{host}/22'", check=False).returncode == 0, "its network")


def test_a_lost_spare_host_is_held_and_let_back_from_the_record_alone(rig):
    before = rig.containers()
    rig.fleet_file.write_text("services: [")
    rig.lab.cut("gaudi03")
    assert [hold["host"] for hold in heal(rig, "0")["holds"]] == ["gaudi03"]
    reconnect(rig, "gaudi03")
    assert heal(rig, "0")["holds"] == []
    assert is_over(rig)
    assert rig.containers() == before


@pytest.mark.full
def test_single_rounds_make_up_for_a_lost_host_and_let_it_back_whatever_the_fleet_file_says(rig):
    before = layout(rig)
    rig.fleet_file.write_text("services: [")
    lose(rig, "gaudi02")
    assert [hold["host"] for hold in heal(rig, "0")["holds"]] == ["gaudi02"]
    assert is_whole(rig)
    with Traffic(rig) as traffic:
        reconnect(rig, "gaudi02")
        assert heal(rig, "0")["holds"] == []
    traffic.assert_lossless()
    assert layout(rig) == before


@pytest.mark.full
def test_a_lost_host_is_made_up_for_and_let_back_under_load_and_no_edit_is_applied(rig):
    key = rig.lab.folder / "inventory/heal.key"
    key.write_text("none")  # This is the key that the test's clients send.
    rig.set("gemma", standby=1, api_keys=[{"file": key.name}])
    rig.set("laguna", standby=1)
    rig.deploy()
    assert len(rig.read_all("gaudi03", f"{STATE}/releases/*/release.json")) >= 2
    before, deployed = layout(rig), rig.fleet_file.read_text()
    key.unlink()
    rig.set("gemma", image="v0.30.0", replicas=3, port=8005, routing="least-busy", api_keys=[], hosts=["gaudi01"])
    rig.run("depot", "systemctl stop docker-registry standin-hub")

    healing = watch(rig, AFTER)
    try:
        with Traffic(rig) as outage:
            cut = time.time()
            lose(rig, "gaudi02")
            wait_for(lambda: holds(rig), "the hold")
            held = time.time() - cut
            wait_for(lambda: is_whole(rig), "the substitutes")
            whole = time.time() - cut
            start = max(r["finished"] - r["started"] for r in rig.receipts("gaudi03") if r["started"] > cut)
            print(f"--after {AFTER} s: held after {held:.1f} s, whole after {whole:.1f} s, one start {start:.1f} s")
            assert held >= AFTER
            assert whole <= AFTER + start + 30
            outage.goes_on()
        assert outage.labels() == {"v0.26.0"}
        with pytest.raises(openai.AuthenticationError):
            call(rig.lab, client(rig.lab, "gemma", api_key="another").models.list)
        assert "gemma.homes" in rig.run("lb1", "ls /etc/gaudi-fleet").stdout  # It still routes by prefix.

        with Traffic(rig) as traffic:
            rig.lab.reconnect("gaudi02")
            back = time.time()
            wait_for(lambda: not holds(rig), "the end of the hold")
            assert time.time() - back >= AFTER
            wait_for(lambda: is_over(rig), "the surplus to go")
            traffic.goes_on()
        print(f"the return took {time.time() - back:.1f} s, with {len(traffic.requests)} requests")
        traffic.assert_lossless()
        assert traffic.lowest >= 2
        assert layout(rig) == before
        assert [r for r in rig.receipts("gaudi02") if r["finished"] > back and r["passed"]]
        assert healing.process.poll() is None
        assert "Traceback" not in healing.output
    finally:
        print(healing.output)
    key.write_text("none")
    rig.fleet_file.write_text(deployed)
    runs = [entry for entry in rig.json("history")["history"] if entry["command"] == "heal" and entry["at"] > cut - 9]
    assert {entry["result"] for entry in runs} == {"done"}
    assert runs[0]["changes"][0].startswith("gaudi02: held")
    assert runs[-1]["changes"][0] == "gaudi02: no longer held"
    assert "Nothing to do." in rig.cli("plan")


@pytest.mark.full
def test_single_runs_heal_from_a_broken_checkout_and_a_host_returns_to_a_fleet_that_has_moved_on(rig):
    sound = rig.fleet_file.read_text()
    rig.fleet_file.write_text("services: [")
    snapshot = rig.snapshot()
    assert heal(rig)["changes"] == []
    assert rig.snapshot() == snapshot

    lose(rig, "gaudi02")
    assert heal(rig, "1h", status=1)["holds"] == []
    assert [hold["host"] for hold in heal(rig)["holds"]] == ["gaudi02"]
    assert is_whole(rig)

    rig.fleet_file.write_text(sound)
    rig.set("gemma", image="v0.30.0")
    rig.deploy()
    with Traffic(rig) as traffic:
        reconnect(rig, "gaudi02")
        assert heal(rig, "1h")["holds"]
        assert heal(rig, "0")["holds"] == []  # Any other wait doubles for each loss of this host in an earlier test.
    traffic.assert_lossless()
    assert traffic.labels() == {"v0.30.0"}
    assert rig.labels("gemma") == ["v0.30.0"] * 2
    assert [replica.host for replica in rig.replicas("laguna")] == ["gaudi01", "gaudi02"]
    assert is_over(rig)


@pytest.mark.full
def test_heal_gives_way_to_a_person_and_goes_on_after_its_own_death(rig):
    healing = watch(rig, 1)
    try:
        lose(rig, "gaudi02")
        wait_for(rig.swaps, "the substitutes to start")
        rig.cli("hold", "laguna-2", "--reason", "a fan")  # This takes the lock from heal.
        wait_for(lambda: is_whole(rig), "the substitutes")
        rig.lab.reconnect("gaudi02")
        healing.says("gaudi02: no longer held")
        wait_for(lambda: holds(rig) == ["gaudi02"], "only the person's hold to be left")
        healing.process.kill()
    finally:
        print(healing.output)
    assert "Traceback" not in healing.output
    rig.run("lb1", "flock -w 30 /run/gaudi-fleet/lock true")
    assert [hold["replica"] for hold in heal(rig)["holds"]] == ["laguna-2"]
    assert [replica.host for replica in rig.replicas("gemma")] == ["gaudi01", "gaudi02"]
    assert is_over(rig)
    assert is_whole(rig)


@pytest.mark.full
def test_heal_does_nothing_when_most_hosts_seem_lost(rig):
    lose(rig, "gaudi01", "gaudi02")
    before = rig.read_all("lb1", f"{STATE}/ledger.json")
    assert "most hosts seem lost" in rig.cli("heal", "--after", "0", status=1)
    assert rig.read_all("lb1", f"{STATE}/ledger.json") == before
    assert not rig.read_all("gaudi03", f"{STATE}/replicas/*/*.json")
    for host in ("gaudi01", "gaudi02"):
        rig.lab.reconnect(host)
    rig.await_all_serving()
