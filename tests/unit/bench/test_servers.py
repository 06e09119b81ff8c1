"""Tests that `gaudi-fleet bench --url` can benchmark OpenAI-compatible servers that differ a little from vLLM."""

import json
import sys

import pytest

from gaudi_fleet.agent.probes import timing
from gaudi_fleet.agent.probes.failures import InvalidReply
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.cli.main import main
from support.scripted import OK, scripted

TOKENS = 8
DONE = "data: [DONE]\n\n"


def event(document):
    return f"data: {json.dumps(document)}\n\n"


def delta(finish=None, **said):
    return event({"choices": [{"delta": said, "finish_reason": finish}]})


def usage(read, written):
    return event({"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written}})


def server(
    ending=lambda *counts: delta("length") + usage(*counts) + DONE, rewrite=str, refuses=(), most=TOKENS, says="{}"
):
    """Streams as vLLM does, but for its `ending` and whatever `rewrite` does to the text."""

    def script(path, body):
        if not body:
            return OK, json.dumps({"data": [{"id": "example/chat-8b"}]})
        if refused := [name for name in refuses if name in body]:
            return ("HTTP/1.1 400 No\r\n\r\n", json.dumps({"error": {"message": says.format(refused[0])}}))
        written = min(body.get("max_tokens") or body["max_completion_tokens"], most)
        read = len(body["messages"][0]["content"].split()) + 4
        return OK, rewrite(delta(role="assistant") + delta(content="a") * written + ending(read, written))

    return script


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def sweep(script, status=0):
        with scripted(script) as url:
            line = f"gaudi-fleet bench --url {url} --concurrency 2 --context 128 --rounds 1 --output-tokens {TOKENS}"
            monkeypatch.setattr(sys, "argv", [*line.split(), "--json"])
            with pytest.raises(SystemExit) as caught:
                main()
        out, err = capsys.readouterr()
        assert caught.value.code == status, err
        return out + err if status else json.loads(out)

    return sweep


def figures(results):
    assert results["complete"]
    return {(row["errors"], row["prompt_tokens"], row["output_tokens"]) for row in results["rows"]}


def closing(make):
    """An ending that is one event, made from the tokens read and written."""
    last = {"delta": {}, "finish_reason": "length"}
    return lambda read, written: event({"choices": [last], **make(read, written)}) + DONE


def plain(read, written):
    return {"usage": {"prompt_tokens": read, "completion_tokens": written}}


SAME_AS_VLLM = {
    "crlf": server(rewrite=lambda text: text.replace("\n", "\r\n")),
    "cr": server(rewrite=lambda text: text.replace("\n", "\r")),
    "byte order mark": server(rewrite=lambda text: "\ufeff" + text.partition("\n\n")[2]),
    "no space": server(rewrite=lambda text: text.replace("data: ", "data:")),
    "no empty line": server(rewrite=lambda text: text.replace("\n\n", "\n")),
    "no last newline": server(rewrite=str.rstrip),
    "comments": server(rewrite=lambda text: text.replace("data:", ": ping\n\nevent: message\nid: 1\ndata:")),
    "empty events": server(rewrite=lambda text: text.replace("data:", "data:\n\ndata:")),
    "events of several lines": server(rewrite=lambda text: text.replace('"choices": ', '"choices":\ndata: ')),
    "usage in the last event": server(closing(plain)),
    "usage in the choice": server(closing(lambda *n: {"choices": [{"finish_reason": "length", **plain(*n)}]})),
    "usage under x_groq": server(closing(lambda *n: {"x_groq": plain(*n)})),
    "usage by other names": server(closing(lambda r, w: {"usage": {"input_tokens": r, "output_tokens": w}})),
    "timings": server(closing(lambda r, w: {"timings": {"prompt_n": r - 3, "cache_n": 3, "predicted_n": w}})),
}


@pytest.mark.parametrize("quirk", SAME_AS_VLLM)
def test_another_way_of_saying_the_same_gives_the_same_figures_and_no_note(bench, quirk):
    results = bench(SAME_AS_VLLM[quirk])
    assert (figures(results), results["notes"]) == ({(0, 128, TOKENS)}, [])


@pytest.mark.parametrize(
    ("script", "notes"),
    [
        (server(lambda *n: delta("stop") + usage(*n)), ["[DONE]"]),
        (server(lambda *n: usage(*n) + DONE), ["lack a finish_reason"]),
        (server(refuses=["ignore_eos"]), ["ignore_eos"]),
        (server(refuses=["ignore_eos"], says="extra inputs are not permitted"), ["ignore_eos"]),
        (server(refuses=["stream_options"]), ["stream_options"]),
        (server(refuses=["max_tokens", "temperature"]), ["max_completion_tokens", "temperature"]),
    ],
)
def test_a_difference_that_bears_on_the_figures_is_allowed_for_and_noted_once(bench, script, notes):
    results = bench(script)
    assert figures(results) == {(0, 128, TOKENS)}
    assert [word in note for word, note in zip(notes, results["notes"], strict=True)] == [True] * len(notes)


@pytest.mark.parametrize("counts", ["", usage(0, 0)])
def test_without_counts_an_event_with_text_is_a_token(bench, counts):
    results = bench(server(lambda *_: delta("length", content="") + counts + DONE))
    assert figures(results) == {(0, None, TOKENS)}
    assert "does not count tokens" in results["notes"][0]


def test_answers_that_end_early_are_measured_at_their_real_length(bench):
    assert figures(bench(server(most=3))) == {(0, 128, 3)}


def test_a_parser_that_fails_after_the_end_of_the_turn_is_asked_without_ignore_eos(bench):
    def script(path, body):
        if body.get("ignore_eos") and body["max_tokens"] > 1:
            return OK, delta(content="a"), event({"error": {"message": "a token after the end"}}), DONE
        return server()(path, body)

    results = bench(script)
    assert (figures(results), results["notes"]) == ({(0, 128, TOKENS)}, [timing.OPTIONAL["ignore_eos"]])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (server(lambda *_: ""), "a cut stream, after 2 events"),
        (server(lambda *_: DONE, most=TOKENS - 1), "[DONE] came without one"),
        (server(lambda *_: 'error: {"message": "no slot"}\n\n'), "no slot"),
        (server(rewrite=lambda text: '{"choices": []}'), "no stream, but"),
        (server(refuses=["model"], says="no such model"), "HTTP 400: 'no such model'"),
    ],
)
def test_a_stream_that_is_really_cut_or_refused_still_fails_by_name(bench, script, message):
    assert message in bench(script, status=1)


@pytest.mark.parametrize("ending", [lambda *n: delta("length") + usage(*n), lambda *n: usage(*n) + DONE])
def test_the_gate_allows_for_none_of_this(ending):
    with scripted(server(ending)) as url, pytest.raises(InvalidReply, match="a cut stream"):
        timing.time_answer(Transport(url), "example/chat-8b", "Hello", TOKENS, 30)
