"""Tests that an engine that dies, hangs or goes wrong during its probes (known-answer checks) is refused traffic.

The failure must name the probe that was running.
"""

import pytest

from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.probes import choose, run
from gaudi_fleet.agent.probes.http import Transport
from support.scripted import relayed, scripted
from support.standin import EMBEDDER, GEMMA, LAGUNA, RERANKER, free_port, serving, suite_with

DEAD = ('HTTP/1.1 500 No\r\n\r\n{"error": {"message": "EngineCore encountered an issue."}}',)
NO_TEMPLATE = ("HTTP/1.1 400 No\r\n\r\nno chat template",)
HUNG, CUT = (3600,), ()
QUICK = {"needle": {"depths": [0.5]}, "logprobs": {"requests": 2}, "isolation": "off", "warm-up": {"batches": [2]}}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("laguna"), LAGUNA) as engine:
        yield engine


def failing_at(engine, parameter, failing_reply, suite, *, answers_first=False):
    """Return the results by name, from an engine that fails from the first request with this parameter on."""
    lost = []

    def script(path, body):
        was_lost = bool(lost)
        lost.extend({parameter} & body.keys())
        return failing_reply(path, body) if (was_lost if answers_first else lost) else relayed(engine, path, body)

    with scripted(script) as url:
        return {result.probe: result for result in run(url, suite)}


@pytest.mark.parametrize(
    ("parameter", "reply", "probe", "fix"),
    [("prompt_logprobs", DEAD, "logprobs", "prompt-logprobs"), ("seed", CUT, "sampling", "seeded-sampling")],
)
def test_a_death_in_a_probe_that_only_warns_blocks_and_ends_the_run(engine, parameter, reply, probe, fix):
    results = failing_at(engine, parameter, lambda *_: reply, choose(LAGUNA.subject, QUICK))
    assert [name for name, result in results.items() if result.blocks] == [probe, "drift"]  # That was never tried.
    assert fix in results[probe].suspect
    assert f"`{probe}: off` skips it" in results[probe].suspect
    assert results["speed"].measured == f"no verdict: the engine was lost in {probe}"


def test_a_hang_costs_two_timeouts_and_not_one_for_each_probe_left(engine):
    waits = []
    entries = {"health": {"mode": "block", "timeout": 3}, "sampling": {"mode": "warn", "timeout": 3}, "speed": "warn"}
    suite = suite_with(LAGUNA.subject, entries)
    results = failing_at(engine, "logit_bias", lambda *_: waits.append(1) or HUNG, suite)
    assert results["sampling"].blocks
    assert "killed or hung" in results["sampling"].suspect
    assert len(waits) == 2


def test_a_death_just_after_the_last_reply_of_the_last_probe_blocks(engine):
    suite = suite_with(LAGUNA.subject, {"logprobs": {"mode": "warn", "requests": 2}})
    result = failing_at(engine, "prompt_logprobs", lambda *_: DEAD, suite, answers_first=True)["logprobs"]
    assert (result.blocks, result.verdict) == (True, Verdict.FAIL)
    assert result.request.startswith("afterwards")


@pytest.mark.parametrize(("needle", "blocks"), [("block", True), ("warn", False)])
def test_garbage_that_a_probe_leaves_behind_blocks_if_the_needle_does(engine, needle, blocks):
    def garbled(path, body):
        return relayed(engine, path, body, lambda text: text.replace("The secret code is ", '!!!", "was": "'))

    suite = suite_with(LAGUNA.subject, {"health": "block", "needle": needle, "sampling": "warn"})
    result = failing_at(engine, "seed", garbled, suite)["sampling"]
    assert (result.blocks, "left the engine giving wrong answers" in result.suspect) == (blocks, blocks)


def test_an_error_from_an_engine_that_lives_on_only_warns(engine):
    def refuses_seeds(path, body):
        return DEAD if "seed" in body else relayed(engine, path, body)

    suite = suite_with(LAGUNA.subject, {"health": "block", "sampling": "warn", "exact": "warn"})
    result = failing_at(engine, "seed", refuses_seeds, suite)["sampling"]
    assert (result.verdict, result.blocks) == (Verdict.FAIL, False)


def test_of_probes_that_run_at_once_those_that_got_no_reply_are_named(engine):
    suite = suite_with(LAGUNA.subject, {"exact": "warn", "reasoning": "warn"})
    results = failing_at(engine, "messages", lambda *_: DEAD, suite)
    assert results["exact"].blocks
    assert "one of exact, reasoning, which run at once" in results["exact"].suspect


def test_a_dead_engine_blocks_even_if_health_only_warns():
    (result,) = run(f"http://127.0.0.1:{free_port()}", suite_with(GEMMA.subject, {"health": "warn"}))
    assert result.blocks


def test_a_model_without_a_chat_template_is_not_taken_for_dead(engine):
    suite = suite_with(LAGUNA.subject, {"mine": {"command": ["false"]}})
    with scripted(lambda path, body: NO_TEMPLATE if "messages" in body else relayed(engine, path, body)) as url:
        (result,) = run(url, suite)
    assert (result.verdict, result.blocks) == (Verdict.FAIL, False)


@pytest.mark.parametrize("kind", [GEMMA, EMBEDDER, RERANKER])
def test_a_dead_engine_blocks_even_if_health_is_off_and_every_probe_has_passed(kind):
    (result,) = run(f"http://127.0.0.1:{free_port()}", suite_with(kind.subject, {"mine": {"command": ["true"]}}))
    assert result.blocks


def test_a_hang_blocks_even_if_the_api_server_goes_on_refusing_chats_for_lack_of_a_template():
    suite = suite_with(GEMMA.subject, {"health": {"mode": "off", "timeout": 1}, "mine": {"command": ["false"]}})
    with scripted(lambda path, body: NO_TEMPLATE if "messages" in body else HUNG) as url:
        (result,) = run(url, suite)
    assert result.blocks
    assert "killed or hung" in result.suspect


def test_the_short_timeout_of_a_probe_does_not_make_a_compiling_engine_count_as_hung(engine, monkeypatch):
    timeouts, send = [], Transport.json
    monkeypatch.setattr(Transport, "json", lambda *arguments: timeouts.append(arguments[-1]) or send(*arguments))
    run(engine.url, suite_with(LAGUNA.subject, {"mine": {"command": ["false"], "timeout": 5}}))
    assert timeouts == [900]
