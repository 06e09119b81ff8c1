"""Tests the drift probe, which compares logprobs with a trusted engine's, and `gaudi-fleet qualify` on real vLLM.

vLLM runs on the CPU in BF16, which has the noise of a real engine.

Run these with `make test-engine PYTEST_ARGS='-m drift'`. Each prints its row for the table in docs/drift.md. One
replica of 0.26.0 serves throughout, and every other engine starts beside it, so each case costs one start.
"""

import json
import re
import time

import pytest
from cpu_lab import DEPLOY_SECONDS, HERE, mount_on_host

from lab.rig import INVENTORY

pytestmark = pytest.mark.drift

HEALTHY_STARTS = 20
BF16, WIDENED = "--dtype=bfloat16", "--worker-extension-cls=widened.Products"
ARGS = [BF16, "--max-num-batched-tokens=256"]
ENV = {"PYTHONPATH": "/opt/extensions"}
# The recipe turns most probes off. Here, those that the small model can pass all block, and drift is named, because
# these images lack the plugin, and with it the fix that turns the probe on.
PROBES = dict.fromkeys(("tools", "logprobs", "sampling", "drift"), "block")
MOUNTS = ["/opt/engines:/opt/engines", "/opt/extensions:/opt/extensions:ro"]
OLD = {
    "image": "v0.26.0",
    "args": [*ARGS, WIDENED],
    "env": ENV,
    "probes": PROBES,
    "mounts": MOUNTS,
    "allow_downtime": True,  # `qualify` holds the only replica.
}
NEW = OLD | {"image": "v0.30.0"}
HALVED_THETA = json.dumps({"rope_parameters": {"rope_type": "default", "rope_theta": 50000}})


def planted(damage):
    return NEW | {"env": ENV | {"DAMAGE": damage}, "args": [*ARGS, "--worker-extension-cls=damage.Planted"]}


DAMAGED = {
    **{name: planted(name) for name in ("fp8", "attention_scaled", "heads_lost", "mlp_lost", "mlp_lost_in_decoding")},
    "rope_theta_halved": NEW | {"args": [*NEW["args"], "--hf-overrides", HALVED_THETA]},
}


@pytest.fixture(scope="module")
def old(rig):
    for host in rig.gaudi:
        mount_on_host(rig.lab, HERE / "extensions", host, "/opt/extensions")
    rig.converge(embedder={})  # This removes any release of `text`, whose reference would be inherited.
    rig.converge(text=OLD)
    return rig


def receipts(rig):
    found = [receipt for host in rig.gaudi for receipt in rig.receipts(host) if receipt["replica"].startswith("text")]
    return sorted(found, key=lambda receipt: receipt["finished"])


def drift_of(receipt):
    return next(result for result in receipt["results"] if result["probe"] == "drift")


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_that_passes_the_other_probes_is_refused(old, damage):
    containers = old.containers()
    old.set("text", **DAMAGED[damage])
    output = old.start_deploy().ends(1, timeout=DEPLOY_SECONDS)
    found = drift_of(receipts(old)[-1])
    print(f"| {damage} | {found['request']} | {found['limit']} | {found['measured']} |")
    assert set(re.findall(r"FAILED ([\w-]+):", output)) == {"drift"}
    assert ("its own tokens" in found["request"]) == damage.endswith("in_decoding")
    assert old.containers() == containers


def test_the_next_version_passes_and_twenty_healthy_starts_raise_no_alarm(old):
    """New replicas start two at a time. Restarts would prove less, since their limits are wider."""
    found, began = {}, time.time()
    scaled = [NEW | {"probes": {"drift": "block"}, "replicas": replicas} for replicas in (3, 1)]
    for service in (NEW, *scaled * (HEALTHY_STARTS // 2)):
        old.converge(text=service)
        for receipt in receipts(old):
            if receipt["finished"] > began and receipt["finished"] not in found:
                found[receipt["finished"]] = drift_of(receipt)
                print(f"| healthy | {receipt['scope']} | {drift_of(receipt)['measured']} |")
    assert [each["verdict"] for each in found.values()] == ["pass"] * (1 + HEALTHY_STARTS)
    assert all("tokens of v0.26.0" in each["measured"] for each in found.values())


def test_qualify_passes_but_for_what_the_small_model_cannot_do(old, tmp_path):
    # vLLM's CPU backend dies of a seeded prompt that is split over two steps, so a step must hold a whole batch.
    old.converge(text=NEW | {"args": [BF16, "--max-num-batched-tokens=2048", WIDENED]})
    (replica,) = old.replicas()
    command = old.start("gaudi-fleet", "qualify", INVENTORY, replica.name, "--minutes", "2", "--out", f"{tmp_path}/r")
    command.process.wait(3 * DEPLOY_SECONDS)
    print((tmp_path / "r.md").read_text())
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["complete"]
    # An engine on the CPU opens no card, and this model does not sample 119 valid calls of 120.
    assert {each["check"] for each in report["checks"] if each["verdict"] == "fail"} <= {"cards", "tool-calls"}
    assert old.up("text") == [replica.name]
