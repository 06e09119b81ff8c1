"""Tests how probes (test requests with known answers) grade a model's reply as right, wrong or inconclusive.

The replies are recordings of real vLLM, and examples of the ways in which models phrase an answer.
"""

import json
from types import SimpleNamespace

import pytest

from gaudi_fleet.agent.probes import choose
from gaudi_fleet.agent.probes.builtin import exact, logprobs, sampling, tools
from gaudi_fleet.agent.probes.failures import HttpError, Inconclusive, InvalidReply, ProbeFailure, WrongAnswer
from gaudi_fleet.agent.probes.probe import ProbeClient
from gaudi_fleet.agent.probes.recheck import RecheckVerdict, recheck
from gaudi_fleet.agent.probes.reply import ToolCall, from_document, from_events
from gaudi_fleet.agent.probes.retries import in_parallel, with_retries
from support.standin import LAGUNA, PLAIN, VERSIONS, events, recording

FAILURES = {"m": WrongAnswer, "u": Inconclusive, "f": ProbeFailure, "b": InvalidReply}


def real(version, name):
    body = recording(version, name)["response"]["body"]
    return from_events(events(body)) if name.endswith("stream") else from_document(json.loads(body))


def answering(document, subject=PLAIN.subject):
    """A client at a server that has one reply, and the requests that it gets."""
    sent = []
    transport = SimpleNamespace(json=lambda path, body, timeout: sent.append(body) or document)
    return ProbeClient(transport, subject, {"timeout": 1, "max_tokens": None}), sent


def said(content, finish="stop", **message):
    return {"choices": [{"message": {"content": content, **message}, "finish_reason": finish}]}


@pytest.mark.parametrize("version", VERSIONS)
class TestOnRecordings:
    @pytest.mark.parametrize("suffix", ["", "_stream"])
    @pytest.mark.parametrize("choice", ["auto", "required", "named"])
    def test_a_call_is_read(self, version, choice, suffix):
        assert real(version, f"tool_{choice}{suffix}").calls == (ToolCall("get_weather", '{"city": "Paris"}'),)

    @pytest.mark.parametrize("name", ["reasoning", "reasoning_stream"])
    def test_reasoning_is_read_apart_from_content(self, version, name):
        reply = real(version, name)
        assert (reply.reasoning, reply.content, reply.finish, reply.prompt_tokens) == ("A", "B", "length", 38)

    def test_an_answer_cut_off_while_thinking_is_inconclusive(self, version):
        client, _ = answering(json.loads(recording(version, "reasoning_cut_off")["response"]["body"]))
        with pytest.raises(Inconclusive):
            exact.ask(client, exact.QUESTIONS[0])

    def test_the_small_models_arithmetic_fails_with_its_answer(self, version):
        text = recording(version, "quality_135M")["What is 17 x 20?"]
        with pytest.raises(WrongAnswer, match=text):
            exact.ask(answering(said(text, "length"))[0], exact.QUESTIONS[1])

    def test_real_logprobs_are_valid(self, version, monkeypatch):
        monkeypatch.setattr(logprobs, "TOP", 2)
        positions = real(version, "logprobs_as_ids").choice["logprobs"]["content"]
        assert [logprobs.flaw(position) for position in positions] == [None, None]

    def test_a_real_structured_answer_passes_and_a_plain_one_does_not(self, version):
        def check(name):
            sampling._check_schema(answering(json.loads(recording(version, name)["response"]["body"]))[0])

        check("json_schema")
        with pytest.raises(ProbeFailure):
            check("chat")


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("391", (391,)),
        ("23 x 17 = 230 + 161.\n\n**Answer:** 391", (391,)),
        ("**Answer**: 391.\n\nAsk me about 2 more!", (391,)),
        ("Answer:\n\n$391$", (391,)),
        (r"Answer: \(23 \times 17 = \boxed{391}\)", (391,)),
        ("$$\n\\boxed{391}\n$$", (391,)),
        ("Answer: 391 (23 x 17)", (391,)),
        ("The product of 23 and 17 is **391**.", (391,)),
        ("Answer: 391 is the product.", (391,)),
        ("The primes between 50 and 70 are 53, 59, 61, and 67.", (53, 59, 61, 67)),
        ("Answer: 53,59,61,67", (53, 59, 61, 67)),
        ("Answer:\n- 53\n- 59\n- 61\n- 67", (53, 59, 61, 67)),
        ('Answer: The letter "r" occurs three times.', (3,)),
        ("Answer: There are 3 r's.", (3,)),
        ("Answer: _391_", (391,)),
        ("Answer: __391__.", (391,)),
        ("Answer: ...391", (391,)),
        ("Answer:\n1. 53\n2. 59\n3. 61\n4. 67", (53, 59, 61, 67)),
        ("Answer: 1) **53**\n2) **59**\n3) **61**\n4) **67**", (53, 59, 61, 67)),
        ("Answer: 3 times, at positions 3, 8 and 9", (3,)),
        ("Answer: three, in the places 3, 8 and 9.", (3,)),
        ("Answer: 2 times, at positions 3 and 8", (2,)),
        ("Answer: 381, because 23 x 17 = 391", (381,)),
        ("Answer: Since 23 x 17 = 391", (391,)),
        ("Answer: 3. That is all.", (3,)),
        ("It could be 391.\nAnswer: 381", (381,)),
        ("Answer: 391\nWait, no.\nAnswer: 381", (381,)),
        ("<think>Answer: 391</think>381", (381,)),
        ("Answer: 381\nCheck: 23 x 17 = 391", (381,)),
        ("Answer: 391\n391 / 17 = 23", (391,)),
        ("Answer: these primes\n53, 59, 61 and 67", (53, 59, 61, 67)),
        ("Answer: 3910", (3910,)),
        ("Answer: 391.5", (391.5,)),
        ("Answer: -391", (-391,)),
        ("Answer: 381 or 391", (381, 391)),
        ("The answer is not 391.", ()),
        ("First 391.\nI give up.", ()),
        ("", ()),
    ],
)
def test_only_the_final_answer_counts(content, numbers):
    assert exact.stated_numbers(exact.final_answer(content)) == numbers


def test_the_questions_own_numbers_are_no_answer():
    exact.ask(answering(said("Answer: 53, 59, 61, and 67 are the primes between 50 and 70."))[0], exact.QUESTIONS[2])
    with pytest.raises(WrongAnswer):
        exact.ask(answering(said("Answer: 53 and 57 are the primes between 50 and 70."))[0], exact.QUESTIONS[2])


def test_escapes_are_not_passed_by_a_model_that_never_left_its_reasoning():
    client, _ = answering(said("", "length", reasoning="Hmm"), LAGUNA.subject)
    looping = {"choices": [{"delta": {"reasoning": "Hmm"}, "finish_reason": "length"}]}
    client.transport.events = lambda *_: [looping]
    with pytest.raises(Inconclusive):
        tools._check_escapes(client)


@pytest.mark.parametrize(
    ("content", "kind"),
    [("!" * 2048, RecheckVerdict.WRONG), ("<think>Hmm", RecheckVerdict.UNCLEAR), ("", RecheckVerdict.UNCLEAR)],
)
def test_endless_garbage_from_a_thinking_model_is_wrong_and_endless_thought_is_unclear(content, kind):
    client, _ = answering(said(content, "length"))
    assert recheck(client.transport, choose(LAGUNA.subject, {"exact": "block"}), 1).kind is kind


@pytest.mark.parametrize("needle", ["block", "warn"])
@pytest.mark.parametrize(("status", "kind"), [(500, "WRONG"), (404, "WRONG"), (429, "UNCLEAR"), (503, "UNCLEAR")])
def test_an_error_in_a_recheck_is_wrong_unless_the_engine_says_that_it_is_busy(needle, status, kind):
    def fail(*_):
        error = HttpError("POST", "HTTP 200", f"HTTP {status}")
        error.status = status
        raise error

    assert recheck(SimpleNamespace(json=fail), choose(PLAIN.subject, {"needle": needle}), 1).kind.name == kind


def test_the_right_number_in_the_reasoning_earns_nothing():
    with pytest.raises(WrongAnswer, match="23 x 17: wanted 391, got 381"):
        exact.ask(answering(said("Answer: 381", reasoning="Answer: 391"))[0], exact.QUESTIONS[0])


def test_a_thinking_model_keeps_its_own_temperature_and_gets_room():
    client, sent = answering(said("Answer: 391"), LAGUNA.subject)
    exact.ask(client, exact.QUESTIONS[0])
    assert "temperature" not in sent[0]
    assert sent[0]["max_tokens"] == LAGUNA.subject.context // 2


def outcome_of(letter):
    if letter in FAILURES:
        raise FAILURES[letter]("request", "wanted", "got")
    return letter


@pytest.mark.parametrize(
    ("tries", "raised"),
    [
        ("p", None),
        ("mpp", None),
        ("uup", None),
        ("mupup", None),
        ("mm", WrongAnswer),
        ("mpm", WrongAnswer),
        ("uuu", Inconclusive),
        ("mpuuu", Inconclusive),
        ("f", ProbeFailure),
        ("mb", InvalidReply),
    ],
)
def test_the_rule_for_repeats(tries, raised):
    """p: pass, m: wrong answer, u: inconclusive, f: proof of a fault, b: no valid reply."""
    left, ended = iter(tries), None
    try:
        with_retries(lambda: outcome_of(next(left)))
    except ProbeFailure as failure:
        ended = type(failure)
    assert (ended, list(left)) == (raised, [])


@pytest.mark.parametrize(("letters", "raised"), [("umf", ProbeFailure), ("upm", WrongAnswer), ("pu", Inconclusive)])
def test_an_inconclusive_answer_never_hides_a_proven_fault(letters, raised):
    with pytest.raises(ProbeFailure) as caught:
        in_parallel(outcome_of, letters)
    assert caught.type is raised
