"""Tests deploys that go wrong: a killed controller, two operators at once, failing hosts, a lost deployment record.

The controller is the machine that runs the deploy. That it may die is the guarantee "No precious controller".
"""

import shutil
import signal
import subprocess
import uuid

import pytest

from lab.rig import GEMMA, INVENTORY, STATE, wait_for
from lab.traffic import Request, Traffic, client, inside, stream

OLD, NEW, BAD = "v0.26.0", "v0.30.0", "wrong-answers"
full = pytest.mark.full


def slow_start(rig, **keys):
    """Slow down the start of gemma's next release, so that a test has time to act during it."""
    rig.set("gemma", env={"STANDIN_START_SECONDS": "3"}, **keys)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (BAD, "gemma-1  starting"),
        *(pytest.param(NEW, words, marks=full) for words in ("Check hosts", "Write releases", "gemma-1  draining")),
        *(pytest.param(NEW, f"gemma-1  {phase}", marks=full) for phase in ("starting", "probing", "serving")),
        *(pytest.param(BAD, f"gemma-1  {phase}", marks=full) for phase in ("draining", "probing", "restoring")),
        pytest.param(BAD, "Write releases", marks=full),
    ],
)
def test_the_controller_can_be_killed_at_any_moment(rig, tmp_path, image, words):
    slow_start(rig, image=image)
    with rig.editing() as fleet:  # A release that an earlier test left on the hosts would not be written again.
        fleet["services"]["gemma"]["env"]["UNIQUE"] = uuid.uuid4().hex
    with Traffic(rig) as traffic:
        deploy = rig.start_deploy()
        deploy.says(words)
        deploy.process.kill()
        wait_for(lambda: not rig.swaps(), "the hosts to finish their step")
        rig.await_up("gemma")
        assert rig.labels("gemma")[0] == (NEW if image == NEW and "gemma-1" in words else OLD)

        elsewhere = shutil.copytree(rig.lab.folder, tmp_path / "elsewhere")
        if image == BAD:
            rig.restore_files()
            shutil.copy(rig.fleet_file, elsewhere / "inventory")
        rig.start("env", "-C", elsewhere, "pyinfra", "-y", INVENTORY, "deploy.py").ends()
        assert rig.labels("gemma") == [OLD if image == BAD else NEW] * 2
    traffic.assert_lossless()
    assert traffic.lowest >= 1
    assert BAD not in traffic.labels()


def test_a_second_operator_is_refused_and_the_next_run_follows_an_interrupted_one(rig):
    slow_start(rig)
    first = rig.start_deploy()
    first.says("gemma-1  draining")
    hold = rig.start("gaudi-fleet", "hold", INVENTORY, "laguna-1", "--reason", "meanwhile")
    for output in (rig.deploy(status=1), hold.ends(status=1)):
        assert "the fleet is locked by root@" in output
        assert "(deploy) since 20" in output
    first.process.send_signal(signal.SIGINT)
    first.ends(status=-signal.SIGINT)

    rig.deploy()
    assert len({replica.record["current"]["release"] for replica in rig.replicas("gemma")}) == 1
    assert [entry["result"] for entry in rig.json("history")["history"][-2:]] == ["unfinished", "done"]


@full
def test_of_two_operators_at_once_one_changes_nothing(rig):
    slow_start(rig)
    entries = len(rig.json("history")["history"])
    runs = [rig.start_deploy(), rig.start_deploy()]
    assert sorted(run.process.wait(200) for run in runs) == [0, 1]
    assert "the fleet is locked by" in next(run.output for run in runs if run.process.returncode)
    assert len(rig.json("history")["history"]) == entries + 1


@full
def test_a_sleeping_controller_loses_its_lock_and_starts_nothing_more(rig):
    slow_start(rig)
    untouched = rig.containers("gemma-2")
    sleeper = rig.start_deploy()
    sleeper.says("gemma-1  starting")
    sleeper.process.send_signal(signal.SIGSTOP)
    free = "flock -n /run/gaudi-fleet/lock true"
    wait_for(lambda: all(rig.run(h, free, check=False).returncode == 0 for h in ("lb1", "gaudi02")), "the lock", 60)
    sleeper.process.send_signal(signal.SIGCONT)
    assert "lost contact" in sleeper.ends(status=1)
    assert rig.containers("gemma-2") == untouched


@full
def test_a_plan_that_was_confirmed_is_not_swapped_for_another(rig):
    rig.set("gemma", replicas=3)
    waiting = rig.start("pyinfra", INVENTORY, "deploy.py", stdin=subprocess.PIPE)
    waiting.says("Press enter")
    rig.deploy()
    waiting.process.stdin.write("\n")
    waiting.process.stdin.close()
    assert "the fleet has changed since the plan was shown" in waiting.ends(status=1)


@full
def test_a_dead_host_counts_against_the_budget_until_it_is_held(rig):
    rig.lab.cut("gaudi02")
    rig.await_up("gemma", 1)
    containers = rig.containers()
    with Traffic(rig) as traffic:
        rig.set("gemma", image=NEW)
        output = rig.deploy(status=1)
        assert "gemma-2 on gaudi02 is unreachable" in output
        assert "Nothing to do." not in output
        assert "gaudi-fleet hold inventory/lab.py gaudi02" in output
        assert rig.containers() == containers

        rig.cli("hold", "gaudi02", "--reason", "no power", "--owner", "ops")
        assert "gemma-2 is held by ops (no power)" in rig.deploy()
        serving = [(each.host, each.label) for each in rig.replicas("gemma") if each.name in rig.up("gemma")]
        assert serving == [("gaudi01", NEW), ("gaudi03", NEW)]

        rig.lab.reconnect("gaudi02")
        rig.deploy()  # This tells the host of its hold.
        assert "gemma-2" not in rig.up("gemma")
    traffic.assert_lossless()
    assert not [request for request in traffic.requests if request.by.startswith("gaudi02/")]


@full
def test_a_hold_outlasts_a_reboot_and_a_deploy_and_ends_with_new_probes(rig):
    with Traffic(rig) as traffic:
        rig.cli("hold", "gemma-1", "--reason", "a suspect card")
        assert "its last serving replica" in rig.cli("hold", "gemma-2", "--reason", "too", status=1)
        rig.lab.reboot("gaudi01")
        rig.await_up("laguna")
        assert "Nothing to do." in rig.deploy()
        wait_for(lambda: len([r for r in rig.receipts("gaudi01") if r["replica"] == "gemma-1"]) > 1, "its probes")
        assert rig.up("gemma") == ["gemma-2"]

        replica = rig.replicas("gemma")[0]
        rig.inject(replica, "miss-needle")
        assert "FAILED needle" in rig.cli("unhold", "gemma-1", status=1)
        assert rig.up("gemma") == ["gemma-2"]
        rig.inject(replica)
        rig.deploy()
        assert rig.up("gemma") == ["gemma-1", "gemma-2"]
    traffic.assert_lossless()


@full
def test_a_host_cut_off_during_its_swap_counts_against_the_budget(rig):
    slow_start(rig, image=NEW)
    untouched = rig.containers("gemma-2")
    with Traffic(rig) as traffic:
        deploy = rig.start_deploy()
        deploy.says("gemma-1  starting")
        rig.lab.cut("gaudi01")
        output = deploy.ends(status=1)
        assert "gaudi01 gemma-1: lost contact" in output
        assert "gemma-1 on gaudi01 is unreachable" in output
        assert rig.containers("gemma-2") == untouched

        rig.lab.reconnect("gaudi01")
        wait_for(
            lambda: rig.run("gaudi01", "flock -n /run/gaudi-fleet/lock true", check=False).returncode == 0, "its lock"
        )
        rig.deploy()
        assert rig.labels("gemma") == [NEW, NEW]
    traffic.assert_lossless()


@full
@pytest.mark.parametrize("image", [NEW, BAD])
def test_a_host_that_reboots_in_mid_swap_finishes_or_restores_by_itself(rig, image):
    slow_start(rig, image=image)
    with Traffic(rig) as traffic:
        deploy = rig.start_deploy()
        deploy.says("gemma-1  starting")
        rig.lab.reboot("gaudi01")
        assert "gaudi01 gemma-1: " in deploy.ends(status=1)
        rig.await_up("gemma")
        wait_for(lambda: not rig.swaps(), "the swap to end")
        assert rig.labels("gemma") == [NEW if image == NEW else OLD, OLD]
        slow_start(rig, image=NEW)
        rig.deploy()
        assert rig.labels("gemma") == [NEW, NEW]
    traffic.assert_lossless()
    assert BAD not in traffic.labels()


@full
def test_a_registry_that_is_down_and_a_full_disk_stop_no_replica(idle):
    rig = idle(hosts=2)
    rig.deploy()
    containers = rig.containers()
    with rig.editing() as fleet:
        fleet["images"]["newer-gaudi-sw"]["allow_gaudi_sw"] = ["1.24.2"]
    rig.set("gemma", image="newer-gaudi-sw")
    rig.run("depot", "systemctl stop docker-registry")
    assert "gaudi01: `docker pull` failed:" in rig.deploy(status=1)
    rig.run("depot", "systemctl start docker-registry")

    shrink = f"cp -a {STATE} /tmp/state && mount -t tmpfs -o size=30m disk {STATE} && cp -a /tmp/state/. {STATE}"
    for host in rig.gaudi:
        rig.run(host, f"{shrink}; cat /dev/zero > {STATE}/filler; true")
    assert f"gaudi01: the disk of {STATE} has 0.0 GB free" in rig.deploy(status=1)
    assert rig.containers() == containers
    assert len(rig.up("gemma")) == 2

    for host in rig.gaudi:
        rig.run(host, f"umount -l {STATE}")
    rig.deploy()
    assert rig.labels("gemma") == ["newer-gaudi-sw"] * 2


@full
def test_one_balancer_down_is_reported_and_blocks_nothing(rig):
    rig.lab.cut("lb2")
    with Traffic(rig) as traffic:
        rig.set("gemma", image=NEW)
        assert "lb2: cannot be reached" in rig.deploy(status=1)
        assert rig.labels("gemma") == [NEW, NEW]
    traffic.assert_lossless()
    rig.lab.reconnect("lb2")
    assert "lb2      write the drift probe's reference for gemma; write the ledger" in rig.deploy()


def test_a_lost_ledger_is_rebuilt_and_a_newer_one_is_refused(rig):
    ledger, containers = f"{STATE}/ledger.json", rig.containers()
    rig.run("lb1", f"rm {ledger}")
    rig.run("lb2", f"truncate -s 100 {ledger}")
    rig.deploy()
    for host in ("lb1", "lb2"):
        (rebuilt,) = rig.read_all(host, ledger)
        assert sorted(each["replica"]["name"] for each in rebuilt["placed"]) == [
            "gemma-1",
            "gemma-2",
            "laguna-1",
            "laguna-2",
        ]
        assert set(rebuilt["revisions"]) == {"gemma", "laguna"}
    assert rig.containers() == containers

    rig.run("lb2", f"""sed -i 's/"format": 1/"format": 99/' {ledger}""")
    try:
        assert f"lb2: {ledger} has format 99, from a newer gaudi-fleet" in rig.deploy(status=1)
    finally:
        rig.run("lb2", f"rm {ledger}")


@full
def test_an_address_that_balancers_cannot_reach_is_not_put_in_force(rig):
    rig.inventory.write_text(
        rig.inventory.read_text().replace('"10.77.0.101"}', '"10.77.0.101", "fleet_address": "gaudi03"}')
    )
    assert "the gate at gaudi03:21000 does not answer here" in rig.deploy(status=1)
    assert len(rig.up("gemma")) == 2
    rig.inventory.write_text(
        rig.inventory.read_text().replace('"fleet_address": "gaudi03"', '"fleet_address": "gaudi01"')
    )
    rig.deploy()
    rig.await_up("gemma")


@full
def test_a_gaudi_host_that_is_also_the_balancer_drains_before_haproxy_stops(idle):
    rig = idle(hosts=1, balancers=0)
    rig.inventory.write_text(rig.inventory.read_text() + "balancers = gaudi\n")
    rig.set("gemma", replicas=1)
    rig.set("laguna", replicas=1)
    rig.deploy()
    request = Request()
    with inside(rig.lab) as executor:
        executor.submit(stream, client(rig.lab, "gemma", balancer="gaudi01"), GEMMA, 400, request)
        wait_for(lambda: request.started, "the stream")
        rig.lab.reboot("gaudi01")
    assert request.outcome == "good"
    wait_for(lambda: rig.up("gemma", "gaudi01"), "the service to return")
