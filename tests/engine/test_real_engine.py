"""Tests upgrades, stalls, crashes and health checks with real vLLM on the CPU, using the operator's own commands.

Each test stands alone, but in this order they start the fewest engines.
"""

import re
import time
from collections import Counter

from load import PORT, TIMEOUT, Load, stream

from gaudi_fleet.agent.probes.counters import parse_metrics
from gaudi_fleet.agent.probes.probe import FILLER
from lab.rig import wait_for
from lab.traffic import client, inside

STALL = 15  # seconds
SHORT_STALL_TIMEOUT = {"stall_timeout": STALL}
ENGINE_PROBES = ("health", "logprobs", "sampling", "warm-up", "speed")  # A weak model can pass these.


def applied_fixes(rig, replica):
    return set(re.findall(r"(?m)^([\w-]+) +applied$", rig.journal(replica, "engine").rpartition("Started gaudi")[2]))


def not_passed(results):
    return {name for name, result in results.items() if result["verdict"] != "pass"}


def test_an_upgrade_under_streaming_load_fails_and_cuts_no_request(rig):
    rig.converge(text={"image": "v0.26.0", "replicas": 2})
    assert [len(applied_fixes(rig, replica)) for replica in rig.replicas()] == [6, 6]
    # Two long streams, so that each replica has one to finish when it is told to stop.
    with Load(rig.lab, lengths=(4, 48, 48)) as load:
        load.goes_on()
        began = time.monotonic()
        output = rig.converge(text={"image": "v0.30.0", "replicas": 2})
        took = time.monotonic() - began
        load.goes_on()

    versions = Counter(request.version for request in load.requests)
    print(f"rolled in {took:.0f} s; {len(load.requests)} requests, {len(load.lost())} lost; by version: {versions}")
    assert load.lost() == []
    assert versions.keys() == {"0.26.0", "0.30.0"}
    assert re.search(r"draining: \d+ stream", output)
    for replica in rig.replicas():
        assert "0.30.0" in rig.get(replica, "/version")
        assert len(applied_fixes(rig, replica)) == 4  # the other two are upstream in this version


def test_a_stopped_core_leaves_the_balancer_and_returns_when_it_is_continued(rig):
    rig.converge(SHORT_STALL_TIMEOUT, text={"replicas": 2})
    victim, other = rig.replicas()
    containers, receipts = rig.containers(), len(rig.receipts(victim.host))
    with Load(rig.lab, lengths=(4, 16, 16)) as load:
        wait_for(lambda: parse_metrics(rig.get(victim, "/metrics")).pending, "a request on the victim", TIMEOUT)
        rig.signal_core(victim, "STOP")
        stopped = time.monotonic()
        try:
            wait_for(lambda: rig.up("text") == [other.name], "the stalled replica to leave", 4 * STALL)
            left = time.monotonic()
            rig.get(victim, "/health")
            assert "stalled no step for" in rig.journal(victim, "gate")
            with Load(rig.lab, lengths=(4,)) as newcomers:  # the others may all be waiting for the victim
                newcomers.goes_on()
        finally:
            rig.signal_core(victim, "CONT")
        continued = time.monotonic()
        wait_for(lambda: len(rig.up("text")) == 2, "the replica to return", TIMEOUT)
        print(f"left after {left - stopped:.0f} s, and was back {time.monotonic() - continued:.0f} s after SIGCONT")
        assert len(rig.receipts(victim.host)) > receipts
    assert load.lost() == newcomers.lost() == []
    assert rig.containers() == containers


def test_a_prefill_that_outlasts_the_stall_timeout_is_no_stall(rig):
    rig.converge(SHORT_STALL_TIMEOUT, text={})
    (replica,) = rig.replicas()
    stalls, still_since, longest = rig.journal(replica, "gate").count("stalled"), {}, 0
    with inside(rig.lab) as executor, client(rig.lab, PORT, timeout=TIMEOUT) as api:
        answer = executor.submit(stream, api, 1, f"{time.time()} {FILLER * 220}")
        while not answer.done():
            steps, now = parse_metrics(rig.get(replica, "/metrics")).steps, time.monotonic()
            longest = max(longest, now - still_since.setdefault(steps, now))
            time.sleep(1)

    print(f"the step counter stood still for {longest:.0f} s")
    assert answer.result().outcome == "good"
    assert longest > STALL + 5, "this machine reads the prompt too quickly to show anything"
    assert rig.journal(replica, "gate").count("stalled") == stalls


def test_exact_fails_the_small_model_and_shows_its_answer(rig):
    rig.converge(text={})
    output = rig.cli("probe", "--only", "exact", status=1)
    assert re.search(r"fail +exact: 17 x 20: wanted 340, got '17 x 20 = (?!340)\d+'", output)


def test_the_text_model_passes_the_probes_that_need_no_arithmetic(rig):
    rig.converge(text={})
    results = rig.probe("text", *ENGINE_PROBES, "tools", "needle", "isolation")
    # Given two codes and asked for the first, it says the second. Isolation's control shows that it does so alone too.
    assert not_passed(results) == set()


def test_a_cache_hit_and_a_padded_batch_leave_the_text_models_numbers_alone(rig):
    rig.converge(text={})
    results = rig.probe("text", "cache", "padding")
    assert not_passed(results) == set()
    assert "after a hit in blocks of 128" in results["cache"]["measured"]


def test_a_killed_core_exits_with_status_0_and_is_probed_again_before_it_serves(rig):
    rig.converge(text={})
    (replica,) = rig.replicas()
    containers, before = rig.containers(), {receipt["invocation"] for receipt in rig.receipts(replica.host)}
    rig.signal_core(replica, "KILL")
    killed = time.monotonic()
    wait_for(lambda: not rig.up("text"), "the dead replica to leave")
    left = time.monotonic()
    wait_for(lambda: rig.up("text"), "the replica to return", TIMEOUT)

    print(f"left after {left - killed:.0f} s, and was back after {time.monotonic() - killed:.0f} s")
    assert [r["passed"] for r in rig.receipts(replica.host) if r["invocation"] not in before][-1:] == [True]
    assert rig.containers() != containers
    assert rig.exit_statuses(replica)[-1] == "0"
    with Load(rig.lab, lengths=(4,)) as load:
        load.goes_on()
    assert load.lost() == []


def test_the_embedding_model_passes(rig):
    rig.converge(vision={}, embedder={})
    assert not_passed(rig.probe("embedder", "health", "embedding")) == set()


def test_the_vision_model_fails_only_what_it_does_not_know(rig):
    rig.converge(vision={}, embedder={})
    results = rig.probe("vision", *ENGINE_PROBES, "vision", "needle", "exact", "isolation")
    assert not_passed(results) <= {"needle", "exact", "isolation"}
    assert "another request" not in results["isolation"]["measured"]
