"""Tests that a probe (a known-answer check of a vLLM engine) names the right cause when it gets a wrong answer.

It may blame concurrency or a missing patch only after a control request, such as the same one sent alone, has passed. A
model's own mistake must never be blamed on either.
"""

import itertools
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.probes import run
from gaudi_fleet.agent.probes.builtin import tools
from gaudi_fleet.agent.probes.builtin.tools import NOTE
from gaudi_fleet.agent.probes.failures import WrongAnswer
from gaudi_fleet.agent.probes.probe import CHAT, ProbeClient, messages
from support.scripted import OK, relayed, scripted
from support.standin import GEMMA, LAGUNA, PLAIN, events, serving, suite_with


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("gemma"), GEMMA) as engine:
        yield engine


@pytest.fixture
def engine(standin):
    standin.set_faults()
    return standin


def probe(url, name, subject=GEMMA.subject, **settings):
    return run(url, suite_with(subject, {name: {"mode": "block", **settings}}))[0]


def edited(engine, name, edit, **settings):
    """The probe's result when each reply passes through `edit(body, text)`."""
    with scripted(lambda path, body: relayed(engine, path, body, lambda text: edit(body, text))) as url:
        return probe(url, name, **settings)


def saying(text, content):
    document = json.loads(text)
    document["choices"][0]["message"]["content"] = content
    return json.dumps(document)


def question(body):
    return str(body.get("messages"))


def test_a_model_that_mixes_up_its_own_two_codes_passes_isolation(engine):
    def gives_its_secret(body, text):
        secret = re.search(r"The secret code is \d+", question(body))
        return saying(text, secret[0]) if "What is the door code" in question(body) else text

    result = edited(engine, "isolation", gives_its_secret)
    assert result.verdict is Verdict.PASS
    assert "6 missed by the model itself" in result.measured


def test_an_answer_that_is_wrong_only_in_a_batch_blames_prompt_order(engine):
    def wrong_in_a_batch(body, text):
        return saying(text, "grass") if "What is the door code" in question(body) and "cache_salt" not in body else text

    result = edited(engine, "isolation", wrong_in_a_batch)
    assert (result.verdict, result.suspect) == (Verdict.FAIL, "prompt-order")


@pytest.mark.parametrize(
    ("fault", "name", "named", "not_named"),
    [
        ("miss-needle", "isolation", "a model that cannot", "prompt-order"),
        ("miss-needle", "needle", "the weights", "attention-query-split"),
        ("lose-middle", "needle", "attention-query-split", "prompt-order"),
        ("miscount", "exact", "the model's own limits", "laguna-moe"),
        ("ignore-schema", "sampling", "even when the request is alone", "-rows"),
        ("ignore-bad-words", "sampling", "even when the request is alone", "bad-words-index"),
        ("leak-schema", "sampling", "structured-output-rows", "ignores"),
        ("ignore-seed", "sampling", "seeded-sampling", "other traffic"),
        ("nan-logprobs", "logprobs", "gather-logprobs-int32", "sampling-rows-refresh"),
        ("blind", "vision", "the vision tower", "mm-merge-idxcopy"),
        ("first-image-only", "vision", "the vision tower", "mm-merge-idxcopy"),
        ("tool-as-text", "tools", "the chat template", "gemma4-required-tool-grammar"),
    ],
)
def test_the_control_decides_the_suspect(engine, fault, name, named, not_named):
    engine.set_faults(fault)
    suspect = probe(engine.url, name).suspect
    assert named in suspect
    assert not_named not in suspect


@pytest.mark.parametrize(("faults", "blamed"), [(["miscount"], True), (["miscount", "miss-needle"], False)])
def test_lagunas_routing_is_blamed_only_if_the_model_works_otherwise(tmp_path, faults, blamed):
    with serving(tmp_path, LAGUNA, faults=faults) as engine:
        assert ("laguna-moe-sigmoid-routing" in probe(engine.url, "exact", LAGUNA.subject).suspect) is blamed


def test_nan_at_long_context_names_the_query_split_even_if_it_spoils_every_later_request(engine):
    spoiled = []

    def script(path, body):
        if path == CHAT and (spoiled or len(question(body)) > 10_000):
            spoiled.append(body)
            return OK, json.dumps({"choices": [{"message": {"content": "!" * 128}, "finish_reason": "length"}]})
        return relayed(engine, path, body)

    with scripted(script) as url:
        _, needle = run(url, suite_with(GEMMA.subject, {"health": "block", "needle": "block"}))
    assert "attention-query-split" in needle.suspect
    assert "left the engine giving wrong answers" in needle.suspect


def test_a_seed_is_not_blamed_on_an_engine_that_repeats_nothing(engine):
    serial = itertools.count()
    result = edited(
        engine, "sampling", lambda b, text: saying(text, str(next(serial))) if "story" in question(b) else text
    )
    assert result.request == "temperature 0, twice in sequence"
    assert "seeded-sampling" not in result.suspect


def test_one_bad_list_under_load_is_counted_and_not_retried_away(engine):
    serial = itertools.count()
    result = edited(
        engine, "logprobs", lambda _, t: t.replace("token_id:301", "token_id:300") if next(serial) == 5 else t
    )
    assert result.blocks
    assert result.measured.startswith("1 bad")
    assert "sampling-rows-refresh" in result.suspect


def test_one_leak_between_requests_is_not_retried_away(engine):
    secrets = []

    def leaks_once(body, text):
        secrets.extend(re.findall(r"The secret code is (\d+)", question(body)))
        return saying(text, secrets[0]) if len(secrets) == 2 else text

    result = edited(engine, "isolation", leaks_once, concurrency=1)
    assert result.blocks
    assert "the code of another request" in result.measured


def test_a_forced_call_that_loops_in_white_space_proves_the_grammar_and_only_warns(engine):
    ids = engine.json("/tokenize", {"prompt": '[{"name":' + " " * 100, "add_special_tokens": False})["tokens"]
    looped = {"choices": [{"message": {}, "delta": {}, "finish_reason": "length", "token_ids": ids}]}
    budgets = set()

    def script(path, body):
        if "Good morning" not in question(body):
            return relayed(engine, path, body)
        budgets.add(body["max_tokens"])
        return OK, f"data: {json.dumps(looped)}\n\ndata: [DONE]\n\n" if body.get("stream") else json.dumps(looped)

    with scripted(script) as url:
        result = probe(url, "tools")
    assert (result.verdict, result.blocks, budgets) == (Verdict.FAIL, False, {128})
    assert "disable_any_whitespace" in result.suspect


def test_a_forced_call_that_misses_when_greedy_is_sampled_the_next_time(engine):
    def stubborn(body, text):
        return text.replace("set_lamp", "chat") if body.get("temperature") == 0 else text

    assert edited(engine, "tools", stubborn).verdict is Verdict.PASS


def test_warm_up_stays_just_under_each_length_and_samples_as_users_do(engine):
    sent = []

    def note(body, text):
        if "Tell me a story" in question(body) and "usage" in text:
            sent.append((json.loads(text)["usage"]["prompt_tokens"], body))
        return text

    assert edited(engine, "warm-up", note, lengths=[128, 1024, 4096], batches=[2]).verdict is Verdict.PASS
    assert [0 < length - tokens < 40 for length, (tokens, _) in zip([128, 1024, 4096], sent, strict=False)] == [
        True
    ] * 3
    assert all(body["ignore_eos"] and not body.keys() & {"temperature", "min_tokens"} for _, body in sent)


def test_the_standin_gives_the_models_own_tokens_streamed_and_not(engine):
    body = {"messages": messages("Weather in Oslo?"), "tools": [tools.WEATHER], "return_token_ids": True}
    whole = engine.json(CHAT, body)["choices"][0]["token_ids"]
    chunks = events(engine.send(CHAT, {**body, "stream": True}).read().decode())
    assert [token for chunk in chunks for token in chunk["choices"][0].get("token_ids", ())] == whole
    written = '<|tool_call>call:get_weather{city:<|"|>Oslo<|"|>}<tool_call|>'
    assert engine.json("/detokenize", {"tokens": whole}) == {"prompt": written}


def in_lagunas_syntax(arguments):
    """With reasoning that quotes the note rightly, whatever the call then says."""
    pairs = "".join(f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>" for key, value in arguments.items())
    return f"I call save_note with {' '.join(NOTE.values())}</think><tool_call>save_note{pairs}</tool_call>"


def copying_client(raw, streamed, unstreamed, subject=LAGUNA.subject):
    """A client whose model wrote `raw`, of which the parser made `streamed`. Without `raw`, no token ids come."""

    def choice(arguments):
        said = {"tool_calls": [{"index": 0, "function": {"name": "save_note", "arguments": arguments}}]}
        return {"choices": [{"message": said, "delta": said, "finish_reason": "stop", "token_ids": raw and [1]}]}

    transport = SimpleNamespace(
        events=lambda *_: [choice(streamed)],
        json=lambda path, *_: {"prompt": raw} if path == "/detokenize" else choice(unstreamed),
    )
    return ProbeClient(transport, subject, {"timeout": 1, "max_tokens": None})


MISCOPIES = [
    {**NOTE, "path": "C:/data/logs"},
    {**NOTE, "path": r"C:\\data\\logs"},
    {**NOTE, "title": r"She said \"hello\" twice"},
    {**NOTE, "body": r"first line\nsecond line"},
    {**NOTE, "body": "first line"},
    {**NOTE, "body": f"<body>{NOTE['body']}</body>"},
    {"name": NOTE["title"], "path": NOTE["path"]},
    {},
]


@pytest.mark.parametrize("copy", MISCOPIES)
def test_a_bad_copy_is_never_blamed_on_the_engine_even_if_the_next_draw_would_be_right(copy):
    client = copying_client(in_lagunas_syntax(copy), json.dumps(copy), json.dumps(NOTE))
    assert "no better in its own tokens" in tools._check_escapes(client)


@pytest.mark.parametrize("raw", [in_lagunas_syntax(NOTE), json.dumps({"name": "save_note", "arguments": NOTE})])
@pytest.mark.parametrize("damage", [{"path": "C:datalogs"}, {"body": "first line"}, {"title": "She said "}])
def test_damage_to_what_the_model_wrote_rightly_is_blamed_even_if_the_next_draw_would_be_wrong(raw, damage):
    with pytest.raises(WrongAnswer) as caught:
        tools._check_escapes(copying_client(raw, json.dumps({**NOTE, **damage}), "{}"))
    assert caught.value.suspect == tools.ESCAPES


@pytest.mark.parametrize(
    ("raw", "damage"),
    [
        (json.dumps({"name": "save_note", "arguments": NOTE}), {"body": r"first line\nsecond line"}),
        (json.dumps({"name": "save_note", "arguments": NOTE}), {"title": r"She said \"hello\" twice"}),
        (in_lagunas_syntax(NOTE), {"path": NOTE["path"] + "</arg_"}),
        (in_lagunas_syntax(NOTE), {"path": NOTE["path"] * 2}),
        (f'<|tool_call>call:save_note{{path:<|"|>{NOTE["path"]}<|"|>}}', {"path": NOTE["path"] + "<|"}),
    ],
)
def test_a_parser_that_escapes_twice_or_adds_to_a_value_is_blamed(raw, damage):
    with pytest.raises(WrongAnswer) as caught:
        tools._check_escapes(copying_client(raw, json.dumps({**NOTE, **damage}), "{}"))
    assert caught.value.suspect == tools.ESCAPES


def test_without_token_ids_the_unstreamed_reply_is_the_control():
    bad, subject = json.dumps(MISCOPIES[0]), replace(PLAIN.subject, tools=True)
    assert tools._check_escapes(copying_client(None, bad, bad, subject)) == "the model copies path no better unstreamed"
    with pytest.raises(WrongAnswer):
        tools._check_escapes(copying_client(None, bad, json.dumps(NOTE), subject))
