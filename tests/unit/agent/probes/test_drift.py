"""Tests the drift probe, which compares an engine's logprobs with a trusted recording (the reference).

The tests cover its statistics, its cost, and what it does with and without a reference.
"""

import math
import re
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.model.reference import Distance
from gaudi_fleet.agent.probes import run
from gaudi_fleet.agent.probes.builtin import drift
from gaudi_fleet.agent.probes.failures import MinorFailure
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.agent.probes.numerics.judging import CAP, Score, distance, excesses, pooled
from gaudi_fleet.agent.probes.probe import DriftBaseline
from gaudi_fleet.spec import recipe_suite
from support.scripted import relayed, scripted
from support.standin import GEMMA, LAGUNA, serving, suite_with

SILENT = Distance(64, 0, 0, 0)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("old"), GEMMA, version="0.26.0") as old:
        return replace(drift.record(Transport(old.url), GEMMA.subject), source="the old release")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("new"), GEMMA) as engine:
        yield engine


@pytest.fixture
def engine(running):
    running.set_faults()
    return running


def probe(url, baseline=None, subject=GEMMA.subject, **settings):
    return run(url, suite_with(subject, {"drift": {"mode": "block", **settings}}), baseline=baseline)[0]


def alike(each, long=None):
    return {**{str(number): each for number in range(12)}, "long": long or each}


def refused(found, noise):
    return [excess.passages for excess in excesses(found, noise)]


def test_a_distance_is_the_mean_of_disagreement_margin_and_shift():
    agrees, ties, differs = Score(-0.1, 7, -0.1), Score(-0.7, 8, -0.7), Score(-1.0, 9, -0.6)
    assert distance([-0.1, -0.7, -0.7, -0.2], [agrees, ties, differs, agrees]) == Distance(4, 0.25, 0.1, 0.1)
    assert pooled([Distance(1, 1, 1, 1), Distance(3, 0, 0, 0)]) == Distance(4, 0.25, 0.25, 0.25)


@pytest.mark.parametrize("logprob", [-9999.0, -math.inf, math.nan])
def test_no_token_counts_for_more_than_the_cap_or_for_nothing(logprob):
    assert distance([-0.1], [Score(logprob, 1, -0.1)]) == Distance(1, 1, CAP, CAP)


def test_the_limits_follow_the_noise_of_the_reference():
    found = alike(Distance(64, 0.05, 0.012, 0.06))
    assert "all passages" in refused(found, alike(SILENT))
    assert refused(found, alike(Distance(64, 0.03, 0.005, 0.04))) == []


@pytest.mark.parametrize("figures", [(0.1, 0, 0), (0, 0.01, 0), (0, 0, 0.1)])
def test_each_figure_refuses_by_itself(figures):
    assert "all passages" in refused(alike(Distance(64, *figures)), alike(SILENT))


def test_one_flipped_token_is_forgiven_even_against_a_silent_reference():
    assert refused(alike(SILENT, long=Distance(192, 1 / 192, CAP / 192, CAP / 192)), alike(SILENT)) == []


def test_the_short_passages_do_not_dilute_the_long_one_and_its_own_noise_counts():
    found = alike(SILENT, long=Distance(192, 0.05, 0.012, 0.06))
    assert refused(found, alike(SILENT)) == ["the long passage"]
    assert refused(found, alike(SILENT, long=Distance(192, 0.02, 0.003, 0.03))) == []


def test_another_version_passes_and_a_drifted_one_fails_with_the_figures_the_passage_and_the_way_out(engine, reference):
    assert probe(engine.url, DriftBaseline(reference)).verdict is Verdict.PASS
    engine.set_faults("drift")
    result = probe(engine.url, DriftBaseline(reference, advice="say the word"))
    assert result.blocks
    assert re.fullmatch(r"at worst top-1 agreement 0\.9\d+, margin 0\.00\d+, shift 0\.0\d+", result.limit)
    assert re.match(
        r"top-1 agreement 0\.[78].*; the worst passage is '.+', where after '.+' came '.+'", result.measured
    )
    assert result.suspect.endswith("; say the word")
    assert not probe(engine.url, DriftBaseline(reference), tolerance=100).blocks


def test_with_an_excuse_it_reports_the_figures_passes_and_offers_its_own_reference(engine, reference):
    engine.set_faults("drift")
    offered = []
    result = probe(engine.url, DriftBaseline(reference, "the weights have changed", offer=offered.append))
    assert result.verdict is Verdict.PASS
    assert re.match(r"only reported, since the weights have changed: .*got top-1 agreement 0\.[78]", result.measured)
    assert [passage.prompt for passage in offered[0].passages] == [passage.prompt for passage in reference.passages]
    assert offered[0].passages != reference.passages


def test_a_replica_whose_sibling_recorded_first_is_held_to_that_whatever_its_excuse(engine, reference):
    engine.set_faults("drift")
    assert probe(engine.url, DriftBaseline(excuse="it is new", offer=lambda recorded: reference)).blocks


def test_with_no_reference_it_passes_and_warns_only_of_an_engine_that_disagrees_with_itself(engine):
    assert probe(engine.url).measured.startswith("no reference to compare with; against itself, top-1")
    engine.set_faults("drift-in-decoding")
    result = probe(engine.url)
    assert (result.verdict, result.blocks) == (Verdict.FAIL, False)


def test_a_reference_that_cannot_be_read_fails_as_the_gate_says(engine):
    assert probe(engine.url, DriftBaseline(damage=MinorFailure("the reference", "a file", "half of one"))).minor


def test_a_reference_of_another_tokenizer_is_never_fed(engine, reference):
    result = probe(engine.url, DriftBaseline(replace(reference, tokenizer=(1, 2, 3))))
    assert (result.blocks, result.request) == (True, drift.TOKENIZER_REQUEST)
    assert "the old release" in result.limit


def test_a_smaller_context_leaves_out_the_passage_that_does_not_fit(tmp_path, reference):
    small = replace(GEMMA, subject=replace(GEMMA.subject, context=1024))
    with serving(tmp_path, small) as engine:
        assert "over 768 tokens" in probe(engine.url, DriftBaseline(reference), small.subject).measured
        assert "over 960 tokens" in probe(engine.url, subject=small.subject).measured


def test_the_short_form_still_shows_a_bad_card_and_never_shortens_a_new_reference(engine, reference):
    assert "over 768 tokens" in probe(engine.url, DriftBaseline(reference), long=False).measured
    assert "over 960 tokens" in probe(engine.url, DriftBaseline(excuse="it is new"), long=False).measured
    engine.set_faults("drift")
    assert probe(engine.url, DriftBaseline(reference), long=False).blocks


def test_a_model_with_no_chat_template_continues_the_bare_prompts(engine):
    def no_template(path, body):
        return ["HTTP/1.1 400 No template\r\n\r\n"] if "messages" in body else relayed(engine, path, body)

    with scripted(no_template) as url:
        assert "over 960 tokens" in probe(url).measured


def test_an_engine_that_ignores_prompt_logprobs_or_dies_of_them_names_the_fix(tmp_path):
    with serving(tmp_path, GEMMA) as engine:
        for fault in ("no-prompt-logprobs", "die-on-prompt-logprobs"):
            engine.set_faults(fault)
            result = probe(engine.url)
            assert result.blocks
            assert "prompt-logprobs" in result.suspect


@pytest.mark.parametrize("kind", [GEMMA, LAGUNA], ids=["gemma", "laguna"])
def test_a_start_of_a_shipped_recipe_keeps_to_the_budget_and_never_reads_the_prefix_cache(tmp_path, kind):
    subject = recipe_suite(kind.subject.model).subject

    def counted():
        page = engine.send("/metrics").read().decode()
        names = "prompt_tokens", "generation_tokens", "prefix_cache_hits"
        return [float(re.search(rf"vllm:{name}_total\S+ (\S+)", page)[1]) for name in names]

    with serving(tmp_path, replace(kind, subject=subject)) as engine:
        reference = drift.record(Transport(engine.url), subject)
        engine.set_faults("drift")  # This costs the most, since no continuation equals the reference's.
        before = counted()
        assert "got top-1" in probe(engine.url, DriftBaseline(reference, "it costs the most"), subject).measured
        prefill, decoding, cached = (now - then for now, then in zip(counted(), before, strict=True))
    print(prefill, decoding)
    assert max(len(passage.prompt) for passage in reference.passages) > subject.chunk
    assert (prefill <= 30_000, decoding <= 2_000, cached) == (True, True, 0)
