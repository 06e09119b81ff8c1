"""Tests the prompt lengths and batch sizes that the warm-up probe sends, as a fake vLLM server counts their tokens."""

import json
from dataclasses import replace
from typing import NamedTuple

import pytest

from gaudi_fleet.agent.gate.scope import shortened
from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.probes import run
from support.scripted import relayed, scripted
from support.standin import LAGUNA, serving, suite_with

BLOCK = 128


class Shape(NamedTuple):
    cached: int
    new: int
    decoded: int


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    kind = replace(LAGUNA, flags=[*LAGUNA.flags, "--enable-prompt-tokens-details"])
    with serving(tmp_path_factory.mktemp("laguna"), kind) as engine:
        yield engine


def shapes(engine, subject=LAGUNA.subject, **settings):
    sent = []

    def note(text):
        if usage := json.loads(text).get("usage"):
            cached = usage["prompt_tokens_details"]["cached_tokens"] // BLOCK * BLOCK
            sent.append(Shape(cached, usage["prompt_tokens"] - cached, usage["completion_tokens"]))
        return text

    with scripted(lambda path, body: relayed(engine, path, body, note)) as url:
        (result,) = run(url, suite_with(subject, {"warm-up": {"mode": "block", "batches": [5], **settings}}))
    assert result.verdict is Verdict.PASS
    return sent


def test_each_cached_context_is_followed_by_each_length_of_a_chunk_and_every_size_of_batch(engine):
    sent = shapes(engine, replace(LAGUNA.subject, chunk=2048))
    for context in (2048, 3072):  # The second is cut down to fit this engine.
        turns = [each.new for each in sent if each.cached == context and each.decoded < 16]
        assert [0 <= length - new < 100 for length, new in zip((128, 1024, 2048), turns, strict=True)] == [True] * 3
    for context in (0, 2048, 3072):
        assert {each.decoded for each in sent if each.cached == context} >= {16, 18, 20, 22, 24}


def test_engine_with_no_prefix_cache_gets_no_long_batch(engine):
    sent = shapes(engine, replace(LAGUNA.subject, prefix_caching=False), lengths=[128])
    assert max(each.cached + each.new for each in sent) <= 128
    assert {each.decoded for each in sent} >= {16, 18, 20, 22, 24}


def test_conversations_fit_a_short_context(engine):
    sent = shapes(engine, replace(LAGUNA.subject, context=2048))
    assert (max(map(sum, sent)) < 2048, any(each.cached for each in sent)) == (True, True)


@pytest.mark.parametrize("settings", [{}, {"contexts": [4096]}])
def test_later_start_warms_only_the_contexts_that_are_named(settings):
    suite = shortened(suite_with(LAGUNA.subject, {"warm-up": {"mode": "warn", **settings}}), {"warm-up"})
    assert list(suite.running("warm-up").settings["contexts"]) == settings.get("contexts", [])
