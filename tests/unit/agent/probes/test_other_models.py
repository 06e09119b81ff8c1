"""Tests that the probes (known-answer checks) pass healthy models of unusual kinds, and still catch their faults."""

import json
import re
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.probes import choose, counters, run
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.agent.probes.recheck import RecheckVerdict, recheck
from support.scripted import OK, relayed, scripted
from support.standin import EMBEDDER, HYBRID, LAGUNA, PLAIN, RERANKER, VERSIONS, serving, suite_with, until

NOT_FOUND = ("HTTP/1.1 404 No\r\n\r\n",)


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    with (
        serving(tmp_path_factory.mktemp("laguna"), LAGUNA) as laguna,
        serving(tmp_path_factory.mktemp("hybrid"), HYBRID) as hybrid,
        serving(tmp_path_factory.mktemp("reranker"), RERANKER) as reranker,
    ):
        yield {"laguna": laguna, "hybrid": hybrid, "reranker": reranker}


def probe(url, subject, name, **settings):
    (result,) = run(url, suite_with(subject, {name: {"mode": "block", **settings}}))
    return result


def thinking(engine, thoughts, unless_off=False):
    """A server whose model thinks about a code until it runs out of tokens."""

    def script(path, body):
        is_off = body.get("chat_template_kwargs") == {"enable_thinking": False}
        if path != "/v1/chat/completions" or (unless_off and is_off):
            return relayed(engine, path, body)
        code = re.search(r"code is (\d+)", body["messages"][0]["content"])[1]
        message = {"reasoning": thoughts.format(code), "content": None}
        return OK, json.dumps({"choices": [{"message": message, "finish_reason": "length"}]})

    return scripted(script)


@pytest.mark.parametrize(
    ("thoughts", "unless_off", "admitted"),
    [("Let me read it all.", True, True), ("It says {}. But wait", False, True), ("!!!!", False, False)],
)
def test_thinking_at_length_fails_the_needle_only_if_it_cannot_be_stopped_and_never_finds_the_code(
    engines, thoughts, unless_off, admitted
):
    with thinking(engines["laguna"], thoughts, unless_off) as url:
        assert probe(url, LAGUNA.subject, "needle").blocks is not admitted


@pytest.mark.parametrize(
    ("context", "settings", "tokens"),
    [(131072, {}, 131072), (262144, {}, 243793), (262144, {"tokens": "256K"}, 262144)],
)
def test_the_needle_goes_no_further_into_a_very_long_context_than_recipes_were_verified(
    tmp_path, context, settings, tokens
):
    kind = replace(PLAIN, subject=replace(PLAIN.subject, context=context))
    with serving(tmp_path, kind) as engine:
        found = probe(engine.url, kind.subject, "needle", depths=[0.5], **settings)
    assert tokens - 250 < int(re.search(r"of (\d+) tokens", found.measured)[1]) < tokens


@pytest.mark.parametrize("version", VERSIONS)
def test_a_mistral_tokenizer_raises_no_alarm_and_hides_no_wrong_answer(tmp_path, version):
    flags = "--tokenizer-mode", "mistral", "--reasoning-parser", "mistral"
    entries = {"needle": "block", "reasoning": "warn", "sampling": "warn", "isolation": "warn"}
    suite = suite_with(replace(PLAIN.subject, reasoning=True), entries | {"logprobs": {"mode": "warn", "requests": 2}})
    with serving(tmp_path, PLAIN, *flags, version=version) as engine:
        assert [str(result) for result in run(engine.url, suite) if result.verdict is not Verdict.PASS] == []
        engine.set_faults("miss-needle")
        assert recheck(Transport(engine.url), suite, 30).kind is RecheckVerdict.WRONG


@pytest.mark.parametrize(
    ("flags", "unsupported", "name"),
    [
        (["--kv-sharing-fast-prefill"], ("prompt_logprobs",), "logprobs"),
        (["--speculative-config", '{"method": "mtp"}'], ("logit_bias", "seed"), "sampling"),
    ],
)
def test_what_the_flags_rule_out_is_left_out_and_said_to_be(tmp_path, flags, unsupported, name):
    with serving(tmp_path, PLAIN, *flags) as engine:
        assert "HTTP 400" in probe(engine.url, PLAIN.subject, name).measured
        result = probe(engine.url, replace(PLAIN.subject, unsupported=unsupported), name)
    assert (result.verdict, "left out" in result.measured) == (Verdict.PASS, True)


def test_an_operator_can_accept_one_ignored_parameter_and_have_the_others_checked(tmp_path):
    with serving(tmp_path, PLAIN, faults=["ignore-schema"]) as engine:
        assert "`sampling.skip`" in probe(engine.url, PLAIN.subject, "sampling").suspect
        assert not probe(engine.url, PLAIN.subject, "sampling", skip=["response_format"]).blocks
        engine.set_faults("ignore-bad-words")
        assert probe(engine.url, PLAIN.subject, "sampling", skip=["response_format"]).blocks


@pytest.mark.parametrize("marker", ["<mm:think>", "</mm:think>", "</seed:think>"])
def test_other_models_reasoning_markers_are_seen(engines, marker):
    def leak(text):
        return text.replace("The answer", marker)

    with scripted(lambda path, body: relayed(engines["laguna"], path, body, leak)) as url:
        assert f"{marker} in the content" in probe(url, LAGUNA.subject, "reasoning").measured


@pytest.mark.parametrize(("subject", "blocks"), [(LAGUNA.subject, True), (replace(LAGUNA.subject, model="m"), False)])
def test_only_a_model_that_is_known_to_count_letters_is_asked_to(engines, subject, blocks):
    def miscounts(path, body):
        body["model"] = LAGUNA.subject.model
        return relayed(engines["laguna"], path, body, lambda text: text.replace('Answer: 3"', 'Answer: 2"'))

    with scripted(miscounts) as url:
        assert probe(url, subject, "exact").blocks is blocks


@pytest.mark.parametrize(("step", "settings", "timeout"), [(3600, {}, 3600), (60, {}, 900), (3600, {"timeout": 9}, 9)])
def test_a_request_may_take_as_long_as_the_recipe_allows_a_step(engines, monkeypatch, step, settings, timeout):
    timeouts, send = set(), Transport.json
    monkeypatch.setattr(Transport, "json", lambda *arguments: timeouts.add(arguments[-1]) or send(*arguments))
    probe(engines["reranker"].url, replace(RERANKER.subject, step_seconds=step), "health", **settings)
    assert timeouts - {30} == {timeout}  # The list of models needs no step.


def test_the_cache_probe_reads_the_real_block_size_and_knows_when_it_got_no_hit(engines):
    assert "after a hit in blocks of 640" in probe(engines["hybrid"].url, HYBRID.subject, "cache").measured
    missed = probe(engines["hybrid"].url, HYBRID.subject, "cache", block=128)
    assert (missed.verdict, missed.limit) == (Verdict.INCONCLUSIVE, "a hit")


@pytest.mark.parametrize("faults", [[], ["stale-cache"]])
def test_the_cache_probe_works_through_a_balancer_that_hides_the_metrics(tmp_path, faults):
    with (
        serving(tmp_path, HYBRID, faults=faults) as engine,
        scripted(lambda path, body: NOT_FOUND if path == "/metrics" else relayed(engine, path, body)) as url,
    ):
        result = probe(url, HYBRID.subject, "cache")
    assert (result.blocks, "no counter" in result.measured) == (bool(faults), not faults)


def test_the_padding_probe_keeps_to_the_largest_batch_and_leaves_no_request_behind(tmp_path):
    with serving(tmp_path, HYBRID) as engine:
        result = probe(engine.url, replace(HYBRID.subject, max_seqs=6), "padding")
        assert result.measured.endswith("in batches of 3, 5")
        until(lambda: counters.read(Transport(engine.url), 30).pending == 0, seconds=20)


@pytest.mark.parametrize("kind", [EMBEDDER, PLAIN])
def test_a_reranker_that_its_recipe_does_not_declare_is_refused_with_the_remedy(engines, kind):
    result = probe(engines["reranker"].url, replace(kind.subject, model=RERANKER.subject.model), "health")
    assert result.blocks
    assert "`meta.tasks`" in result.suspect


@pytest.mark.parametrize("dead", [False, True])
def test_a_classifier_without_routes_for_scores_serves_with_scoring_off_unless_it_dies(engines, dead):
    pooled = []

    def classifier(path, body):
        pooled.extend({path} & {"/pooling"})
        if path in ("/v1/rerank", "/v1/score"):
            return NOT_FOUND
        return () if dead and len(pooled) > 1 else relayed(engines["reranker"], path, body)

    with scripted(classifier) as url:
        (result,) = run(url, choose(RERANKER.subject, {"scoring": "off"}))
    assert result.blocks is dead
