"""Tests that a service's `max_output_tokens` caps every answer, and keeps the rest of vLLM's generation config."""

import json
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.probes import run
from gaudi_fleet.agent.probes.probe import CHAT, messages
from gaudi_fleet.spec.model import expand
from support import standin
from support.spec_project import LAGUNA, fleet_text, in_project, load, refusal, service, tiny  # noqa: F401

FLAG, LIMIT = "--override-generation-config", "max_output_tokens: 300"


def arguments(*serve_args, lines=(LIMIT,)):
    return [expand(word, {}) for word in service(tiny(serve_args=list(serve_args)), *lines).launch.args]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ([], {}),
        ([FLAG, '{"temperature": 0.8}'], {"temperature": 0.8}),
        (['--override_generation_config={"top_p": 1, "max_new_tokens": 9}'], {"top_p": 1}),
    ],
)
def test_limit_joins_the_recipes_generation_config(given, kept):
    flag, value = arguments(*given)
    assert (flag, json.loads(value)) == (FLAG, {**kept, "max_new_tokens": 300})


def test_limit_follows_the_dotted_form_since_vllm_would_drop_json_beside_it():
    found = arguments(f"{FLAG}.max_new_tokens", "9", f"{FLAG}.top_k", "5")
    assert found == [f"{FLAG}.top_k", "5", f"{FLAG}.max_new_tokens", "300"]


def test_service_without_the_key_keeps_its_flag_to_the_letter():
    assert arguments(FLAG, '{"top_k":5}', lines=()) == [FLAG, '{"top_k":5}']


@pytest.mark.parametrize(
    ("serve_args", "line", "expected"),
    [
        ([], "max_output_tokens: 0", "256"),
        ([], "max_output_tokens: lots", "max_output_tokens"),
        ([FLAG, "$CONFIG"], LIMIT, "holds a variable"),
        ([FLAG, "{oops"], LIMIT, "not a JSON object"),
    ],
)
def test_limit_that_cannot_be_applied_is_refused(serve_args, line, expected):
    assert expected in refusal(tiny(serve_args=serve_args), line)


@pytest.mark.parametrize(("limit", "noted"), [(4096, True), (8192, False)])
def test_little_room_for_a_model_that_thinks_is_noted(limit, noted):
    notes = load(fleet_text(LAGUNA, f"max_output_tokens: {limit}")).notes
    assert any("reasoning counts" in note for note in notes) == noted


def test_engine_ends_every_answer_at_the_limit_and_a_probe_names_it(tmp_path):
    kind = replace(standin.LAGUNA, flags=[*standin.LAGUNA.flags, *arguments()])
    with standin.serving(tmp_path, kind) as engine:
        engine.set_faults("think-forever")
        for asked in ({}, {"max_tokens": 1000}):
            reply = engine.json(CHAT, {"messages": messages("Hi"), **asked})
            assert (reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (300, "length")
        (result,) = run(engine.url, standin.suite_with(service(LAGUNA, LIMIT).probes.subject, {"exact": "block"}))
    assert (result.verdict is Verdict.PASS, "300 tokens spent while thinking" in result.measured) == (False, True)
