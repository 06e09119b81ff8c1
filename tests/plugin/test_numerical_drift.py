"""Tests the drift probe, which compares logprobs with a trusted engine's, on the real vllm-gaudi.

It must pass a fully patched server, and refuse one with a bug that only changes numbers.

Run these alone with `make test-plugin PLUGIN=FOLDER PYTEST_ARGS='-m drift'`.
"""

from dataclasses import replace

import pytest
from architectures import HYBRID_BLOCK, QWEN_NEXT
from server import Setup
from tiny_models import LAGUNA

from gaudi_fleet.agent import probes
from gaudi_fleet.agent.model.probes import Choice, EngineFeatures, Mode, Suite
from gaudi_fleet.agent.probes.builtin import drift
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.agent.probes.probe import DriftBaseline

pytestmark = pytest.mark.drift

# Without `dropped-tensor-fatal`, the engine starts although it has lost the router's bias.
UNFIXED = ["moe-router-bias-load dropped-tensor-fatal", "exact-sliding-window"]


def subject_of(server):
    return EngineFeatures(str(server.folder), chunk=2048)


def judged(server, recorded=None, probe="drift", **settings):
    suite = Suite(subject_of(server), (Choice(probe, Mode.BLOCK, settings),))
    (result,) = probes.run(f"http://127.0.0.1:{server.port}", suite, baseline=DriftBaseline(recorded))
    print(f"| {server.setup} | {result.request} | {result.limit} | {result.measured} |")
    return result


@pytest.fixture(scope="module")
def recorded(serve):
    server = serve(Setup(LAGUNA))
    return replace(drift.record(Transport(f"http://127.0.0.1:{server.port}"), subject_of(server)), source="the pack")


def test_the_whole_pack_on_two_ranks_agrees_with_one(serve, recorded):
    assert not judged(serve(Setup(LAGUNA, ranks=2)), recorded).blocks


@pytest.mark.parametrize("fixes", UNFIXED)
def test_an_unfixed_defect_is_refused(serve, recorded, fixes):
    result = judged(serve(Setup(LAGUNA, without=fixes)), recorded)
    assert result.blocks
    assert "the worst passage" in result.measured


def test_a_hybrid_passes_the_cache_and_padding_probes_with_the_whole_pack(serve):
    server = serve(Setup(QWEN_NEXT))
    assert f"after a hit in blocks of {HYBRID_BLOCK}" in judged(server, probe="cache").measured
    assert not judged(server, probe="padding", tokens=2 * HYBRID_BLOCK).blocks


def test_the_cache_probe_refuses_a_hybrid_that_lacks_its_fix(serve):
    assert judged(serve(Setup(QWEN_NEXT, without="gdn-prefix-cache")), probe="cache").blocks
