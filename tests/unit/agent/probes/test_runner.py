"""Tests the runner of probes, the test requests with known answers that check a vLLM engine.

Whatever a server does, even hanging or replying garbage, the run must end in results that name the failure.
"""

import json
import subprocess
import sys
import threading

import pytest

from gaudi_fleet.agent.model.probes import EngineFeatures, Verdict
from gaudi_fleet.agent.probes import choose, run
from gaudi_fleet.agent.probes.builtin import PROBES
from support.scripted import OK, scripted
from support.standin import PLAIN, free_port, recording, serving

SMOL = EngineFeatures("smol", 4096)
MODELS, CHAT, STREAM = (recording("0.30.0", name)["response"]["body"] for name in ("v1_models", "chat", "chat_stream"))
FIRST_EVENT = STREAM.split("\n\n")[0] + "\n\n"
CRASH = "\n\n".join(recording("0.30.0", "engine_sigkill")["stream"]["last_events"]) + "\n\n"


def recorded(whole=(OK, CHAT), stream=(OK, STREAM)):
    return lambda path, body: (OK, MODELS) if not body else stream if body.get("stream") else whole


def forever(*pieces):
    yield OK
    while True:
        yield from pieces


def only(subject=SMOL, **entries):
    return choose(subject, dict.fromkeys(PROBES, "off"), {k: {"mode": "block", **v} for k, v in entries.items()})


@pytest.mark.parametrize(
    ("script", "name"),
    [
        (recorded(whole=(OK, "<html>Welcome</html>")), "bad JSON: '<html>Welcome</html>'"),
        (recorded(whole=(OK, "[]")), "bad JSON"),
        (recorded(whole=(OK, '{"choices": []}')), "a reply of another shape"),
        (recorded(whole=(OK, '{"error": {"message": "no"}}')), "an error event inside a 200: 'no'"),
        (recorded(whole=("HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n", CHAT)), "a cut reply"),
        (recorded(whole=()), "a cut reply"),
        (recorded(whole=("SSH-2.0-OpenSSH\r\n",)), "a cut reply (BadStatusLine)"),
        (recorded(whole=('HTTP/1.1 401 No\r\n\r\n{"error":"Unauthorized"}',)), "HTTP 401: 'Unauthorized'"),
        (recorded(whole=("HTTP/1.1 307 Go\r\nLocation: /other\r\n\r\n",)), "HTTP 307"),
        (recorded(whole=forever(" " * 65536)), "an endless reply"),
        (recorded(stream=(OK, FIRST_EVENT, "data: {oops}\n\n")), "bad JSON"),
        (recorded(stream=(OK, FIRST_EVENT)), "a cut stream"),
        (recorded(stream=(OK, FIRST_EVENT, 'data: {"id')), "a cut stream"),
        (recorded(stream=("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nff\r\ndata",)), "a cut stream"),
        (recorded(stream=(OK, FIRST_EVENT, "data: [DONE]\n\n")), "a cut stream"),
        (recorded(stream=(OK, STREAM.replace("data: [DONE]", ""))), "a cut stream"),
        (recorded(stream=(OK, CRASH)), "an error event inside a 200: 'EngineCore encountered an issue."),
        (recorded(stream=forever(FIRST_EVENT)), "an endless stream"),
    ],
)
def test_a_broken_reply_is_a_named_failure(script, name):
    with scripted(script) as url:
        (result,) = run(url, only(health={}))
    assert result.verdict is Verdict.FAIL
    assert name in result.measured


@pytest.mark.parametrize("pieces", [(3600,), forever(": ping\n\n", 0.05)])
def test_neither_silence_nor_a_trickle_outlasts_the_deadline(pieces):
    with scripted(recorded(stream=pieces)) as url:
        (result,) = run(url, only(health={"timeout": 0.5}))
    assert (result.verdict, result.limit) == (Verdict.FAIL, "a whole reply within 0.5 s")


@pytest.mark.parametrize("url", ["http://127.0.0.1:{}", "127.0.0.1:{}", "http://127.0.0.1:port", "http://[", ""])
def test_without_a_connection_health_fails_and_the_rest_are_not_tried(url):
    first, *rest = run(url.format(free_port()), choose(SMOL))
    assert (first.verdict, first.measured[:13]) == (Verdict.FAIL, "no connection")
    assert {(r.verdict, r.measured) for r in rest} == {(Verdict.INCONCLUSIVE, "no verdict: health got no valid reply")}


def test_requests_carry_the_key_and_the_name_and_ignore_proxies(monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    seen = []
    with scripted(recorded(), seen) as url:
        (result,) = run(f"{url}/v1/", only(health={}), api_key="sesame")
    assert result.verdict is Verdict.PASS
    assert {(h["User-Agent"], h["Authorization"]) for h in seen} == {("gaudi-fleet-probe", "Bearer sesame")}


@pytest.mark.parametrize("key", ["sesame", "sesame\n"])
def test_the_key_is_never_in_a_result(key):
    with scripted(lambda path, body: ("HTTP/1.1 401 No\r\n\r\nsesame is wrong",)) as url:
        (result,) = run(url, only(health={}), api_key=key)
    assert result.suspect == "the API key"
    assert "sesame" not in repr(result)


def test_cancelling_ends_the_requests_in_flight_and_admits_nothing():
    seen, reported = [], []
    with scripted(lambda path, body: (3600,), seen) as url:
        results = run(url, choose(SMOL), report=reported.append, cancelled=lambda: bool(seen))
    assert {(result.verdict, result.measured) for result in results} == {
        (Verdict.INCONCLUSIVE, "no verdict: cancelled")
    }
    assert (len(seen), set(reported)) == (1, set(results))


def test_independent_probes_run_at_once():
    both = threading.Barrier(2, timeout=20)

    def script(path, body):
        if "secret code" not in str(body):  # That is the short question after the stage, which comes alone.
            both.wait()
        return OK, CHAT

    asked = {"question": "Capital?", "answer": "Paris"}
    with scripted(script) as url:
        assert [result.verdict for result in run(url, only(one=asked, two=asked))] == [Verdict.PASS] * 2


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("plain")) as engine:
        yield engine


@pytest.mark.parametrize("tokenize", [True, False])
def test_the_needle_fills_nearly_the_whole_context_with_or_without_tokenize(engine, tokenize):
    sizes = []

    def balancer(path, body):
        if path == "/tokenize" and not tokenize:
            return ("HTTP/1.1 404 Not Found\r\n\r\n",)
        reply = engine.json(path, body)
        sizes.append(reply.get("usage", {}).get("prompt_tokens", 0))
        return OK, json.dumps(reply)

    with scripted(balancer) as url:
        (result,) = run(url, only(PLAIN.subject, needle={}))
    assert result.verdict is Verdict.PASS
    assert min(sorted(sizes)[-3:]) > 0.97 * PLAIN.subject.context


@pytest.mark.parametrize(
    ("entry", "verdict", "measured"),
    [
        ({"question": "What is the capital of Italy?", "answer": "rome"}, Verdict.PASS, "Rome"),
        ({"question": "What is 12 x 12?", "answer": 144}, Verdict.PASS, "144"),
        ({"question": "What is 12 x 12?", "answer": 14}, Verdict.FAIL, "144"),
        ({"command": ["sh", "-c", 'echo "$OPENAI_MODEL $OPENAI_API_KEY $0"', "$HOME"]}, Verdict.PASS, "smol *** $HOME"),
        ({"command": ["sh", "-c", "echo bad >&2; exit 3"]}, Verdict.FAIL, "exit status 3; it printed 'bad'"),
        ({"command": ["sleep", "600"], "timeout": "100ms"}, Verdict.FAIL, "a timeout after 0.1 s"),
        ({"command": ["./no-such-program"]}, Verdict.FAIL, "No such file"),
    ],
)
def test_the_operators_own_probe(engine, entry, verdict, measured):
    (result,) = run(engine.url, only(mine=entry), api_key="sesame")
    assert (result.probe, result.verdict) == ("mine", verdict)
    assert measured in result.measured


def test_importing_the_probes_loads_nothing_heavy():
    code = "import sys, gaudi_fleet.agent.gate.watchdog, gaudi_fleet.agent.probes.runner; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "gaudi_fleet.agent.probes.builtin.vision" in loaded
    assert not {"ssl", "subprocess", "difflib", "http.client"} & set(loaded)
