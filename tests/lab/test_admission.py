"""Tests replicas that crash, stall or restart outside a deploy, on simulated hosts.

An engine must pass its probes (known-answer checks) before it gets traffic, and a planned stop must let streams finish.
These are the guarantees "Probed first" and "No cut streams".
"""

import pytest

from lab.rig import LAGUNA, wait_for
from lab.traffic import SHORT, Traffic

ENGINE, GATE = "gaudi-engine-gemma-1", "gaudi-gate-gemma-1"


def comes_back(rig, traffic, action):
    """Do the action, and wait until a new process of gemma-1 has answered through the balancer."""

    def started():
        return {each.started for each in traffic.requests if each.outcome == "good" and each.by.startswith("gaudi01/")}

    known, old = wait_for(started, "an answer from gemma-1"), rig.containers("gemma")[ENGINE]
    action()
    wait_for(lambda: started() - known, "an answer from the next start of gemma-1")
    assert rig.containers("gemma")[ENGINE] != old


def last_scope(rig):
    """Return how much of the suite gemma-1's gate ran when it last probed."""
    return [receipt for receipt in rig.receipts("gaudi01") if receipt["replica"] == "gemma-1"][-1]["scope"]


def test_a_killed_engine_is_probed_before_it_gets_traffic(rig):
    with Traffic(rig) as traffic:
        comes_back(rig, traffic, lambda: rig.run("gaudi01", f"docker kill {ENGINE}"))
    traffic.assert_probed_first()
    assert last_scope(rig) == "repeat"


def test_an_engine_that_dies_in_a_probe_that_only_warns_is_never_admitted(rig):
    with rig.editing() as fleet:  # A new service has no earlier release whose passes would make the probe block.
        fleet["services"]["dying"] = {"recipe": LAGUNA, "image": "dies-in-a-probe", "replicas": 1, "port": 8003}
    output = rig.deploy(status=1)
    assert "FAILED sampling:" in output
    assert "`sampling: off` skips it" in output
    assert "never admitted" in output
    assert {receipt["passed"] for receipt in rig.receipts("gaudi03") if receipt["replica"] == "dying-1"} == {False}


def test_a_restart_and_a_reboot_by_hand_lose_no_request(rig):
    indexes = "hl-smi -Q module_id,index -f csv,noheader | sort"
    before = rig.run("gaudi01", indexes).stdout
    with Traffic(rig, lengths=(SHORT, SHORT, 200)) as traffic:
        comes_back(rig, traffic, lambda: rig.run("gaudi01", f"systemctl restart {ENGINE}"))
        comes_back(rig, traffic, lambda: rig.lab.reboot("gaudi01"))
    traffic.assert_lossless()
    assert rig.run("gaudi01", indexes).stdout != before
    rig.await_up("laguna")


def test_a_balancer_that_restarts_or_reloads_sends_nothing_to_a_closed_gate(rig):
    rig.cli("hold", "gemma-1", "--reason", "its engine listens, and its gate is closed")
    with Traffic(rig, lengths=(1, 1, 1, 1)) as traffic:
        for _ in range(5):
            rig.run("lb1", "systemctl reload gaudi-balancer")
            traffic.goes_on()
        assert traffic.count("good") == len(traffic.requests)
        for _ in range(5):
            rig.run("lb1", "systemctl restart gaudi-balancer")
            traffic.goes_on()
    assert {request.by.split("/")[0] for request in traffic.requests if request.by} == {"gaudi02"}
    rig.cli("unhold", "gemma-1")


@pytest.mark.full
def test_a_stalled_engine_leaves_the_balancer_and_a_dead_ones_cause_is_kept(rig):
    with rig.editing() as fleet:
        fleet["timers"] |= {"watch_interval": "300ms", "stall_timeout": "2s"}
    rig.deploy()
    replica, containers = rig.replicas("gemma")[0], rig.containers()
    with Traffic(rig) as traffic:
        rig.inject(replica, "stall")
        wait_for(lambda: rig.up("gemma") == ["gemma-2"], "the stalled replica to leave")
        receipts = len(rig.receipts("gaudi01"))
        rig.inject(replica)
        rig.await_up("gemma")
    assert len(rig.receipts("gaudi01")) == receipts + 1
    assert (rig.containers(), last_scope(rig)) == (containers, "recheck")
    traffic.assert_lossless()

    rig.inject(replica, "crash")
    wait_for(lambda: rig.containers().get(ENGINE, containers[ENGINE]) != containers[ENGINE], "a new container")
    (start,) = rig.read_all("gaudi01", "/run/gaudi-fleet/replicas/gemma-1/start.json")
    assert "PT_DEVMEM" in start["cause"] or "EngineDeadError" in start["cause"]
    assert "gaudi01 gemma-1 ended at" in rig.cli("logs", "gemma-1", "--previous")
    rig.await_up("gemma")


@pytest.mark.full
def test_a_long_stall_restarts_the_engine_and_wrong_answers_close_the_gate(rig):
    with rig.editing() as fleet:
        fleet["timers"] |= {
            "watch_interval": "300ms",
            "stall_timeout": "2s",
            "stall_restart": "4s",
            "recheck_interval": "1s",
        }
    rig.deploy()
    replica = rig.replicas("gemma")[0]
    with Traffic(rig) as traffic:
        comes_back(rig, traffic, lambda: rig.inject(replica, "stall"))
    traffic.assert_probed_first()

    rig.inject(replica, "miscount", "miss-needle")
    wait_for(lambda: rig.up("gemma") == ["gemma-2"], "the wrong replica to leave")
    wait_for(lambda: any(not r["passed"] and r["scope"] == "full" for r in rig.receipts("gaudi01")), "a second try")
    assert rig.up("gemma") == ["gemma-2"]
    rig.inject(replica)
    rig.await_up("gemma")


@pytest.mark.full
@pytest.mark.parametrize(
    "line",
    [
        "systemctl restart docker",
        "systemctl stop docker.socket docker && systemctl start docker",
        "systemctl restart containerd && systemctl restart " + ENGINE,
        f"kill -9 $(systemctl show --value -p MainPID {ENGINE})",
    ],
)
def test_a_disturbance_that_leaves_the_engine_alive_cuts_no_stream(rig, line):
    with Traffic(rig, lengths=(SHORT, 300, 300)) as traffic:
        comes_back(rig, traffic, lambda: rig.run("gaudi01", line))
    traffic.assert_lossless()
    rig.await_up("laguna")


@pytest.mark.full
def test_docker_restart_starts_no_engine_behind_the_gates_back(rig):
    with Traffic(rig) as traffic:
        comes_back(rig, traffic, lambda: rig.run("gaudi01", f"docker restart {ENGINE}", check=False))
    traffic.assert_probed_first()


@pytest.mark.full
def test_a_frozen_gate_lets_nothing_reach_the_next_engine(rig):
    def crash_behind_a_frozen_gate():
        rig.run("gaudi01", f"systemctl kill -s STOP {GATE} && docker kill {ENGINE}")
        listening = "ss -Hltn sport = 20000"
        wait_for(lambda: not rig.run("gaudi01", listening).stdout, "the engine to go")
        wait_for(lambda: rig.run("gaudi01", listening).stdout, "the next engine")
        traffic.goes_on()
        rig.run("gaudi01", f"systemctl kill -s CONT {GATE}")

    with Traffic(rig) as traffic:
        comes_back(rig, traffic, crash_behind_a_frozen_gate)
    traffic.assert_probed_first()


@pytest.mark.full
def test_a_slow_upload_outlasts_a_stop(rig):
    upload = f"""
import http.client, json, subprocess, time
body = json.dumps({{"model": "google/gemma-4-31B-it", "prompt": "Hello", "max_tokens": 2}}).encode()
engine = http.client.HTTPConnection("localhost", 20000)
engine.putrequest("POST", "/v1/completions")
engine.putheader("Content-Length", len(body))
engine.endheaders(body[:5])
subprocess.run("systemctl restart --no-block {ENGINE}".split())
time.sleep(6)
engine.send(body[5:])
print(engine.getresponse().status)
"""
    assert rig.run("gaudi01", f"python3 - <<'END'{upload}END").stdout == "200\n"
    rig.await_up("gemma")
