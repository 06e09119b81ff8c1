"""Replays every recording of real vLLM against the stand-in engine (our fake vLLM server), and compares the two.

That keeps the fake true to vLLM, rather than to what our probes expect.
"""

import contextlib
import itertools
import json
import re
import signal

import pytest

from gaudi_fleet.agent.model.probes import EngineFeatures
from support.standin import RECORDINGS, VERSIONS, Kind, events, recording, serving, started, until

SMOL = EngineFeatures("smol", 4096)
PARSERS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "deepseek_v3"]
TEXT = Kind("llama", PARSERS, SMOL)
VISION = Kind("gemma4", ["--limit-mm-per-prompt", '{"image":1}'], SMOL)
# The servers that the recordings were made on.
SERVERS = {
    "detailed": (TEXT, "--enable-prompt-tokens-details"),
    "plain": (TEXT,),
    "vision": (VISION,),
}
# Recordings that are not one exchange, by the start of their names. Each has a test below.
SCENARIOS = ("auth_", "engine_", "sigterm_", "startup_", "quality_", "metrics", "routes")
EVERY = [(path.parent.name, path.stem) for path in sorted(RECORDINGS.glob("*/*.json"))]
CHAT = "/v1/chat/completions"
HELLO = {"model": "smol", "messages": [{"role": "user", "content": "Hello"}]}


def named(*starts):
    return pytest.mark.parametrize(("version", "name"), [pair for pair in EVERY if pair[1].startswith(starts)])


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield {
            (version, server): stack.enter_context(serving(tmp_path_factory.mktemp(server), *launch, version=version))
            for version in VERSIONS
            for server, launch in SERVERS.items()
        }


def shape(value, key=None):
    """Keys and types, with the values of the fields that clients branch on. A run of like items counts once."""
    if key in ("object", "role", "type", "code", "param", "owned_by", "finish_reason"):
        return value
    if isinstance(value, dict):
        return {"ID" if name.isdigit() else name: shape(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [item for item, _ in itertools.groupby(map(shape, value))]
    return type(value).__name__


def body_shape(content_type, body):
    if content_type is None:
        return body
    return shape(events(body) if content_type.startswith("text/event-stream") else json.loads(body))


@pytest.mark.parametrize(("version", "name"), [pair for pair in EVERY if not pair[1].startswith(SCENARIOS)])
def test_an_exchange_has_the_recorded_status_and_shape(engines, version, name):
    request, real = (recording(version, name)[part] for part in ("request", "response"))
    server = "vision" if name.startswith("vision") else "detailed" if "cached_tokens" in real["body"] else "plain"
    with engines[version, server].send(request["path"], request["json"]) as response:
        content_type, body = response.getheader("content-type"), response.read().decode()
    assert (response.status, content_type) == (real["status"], real["content_type"])
    assert body_shape(content_type, body) == body_shape(content_type, real["body"])
    if real["status"] != 200 and "validation error" not in real["body"]:
        assert json.loads(body) == json.loads(real["body"])


@named("metrics")
def test_every_metric_is_one_that_vllm_has(engines, version, name):
    def series(text):
        return set(re.sub(r"(?m)^([^#].*) \S+$", r"\1", text).splitlines())

    real = recording(version, name)["response"]
    with engines[version, "plain"].send("/metrics") as response:
        ours = series(response.read().decode())
    assert response.getheader("content-type") == real["content_type"]
    assert 'vllm:iteration_tokens_total_count{engine="0",model_name="smol"}' in ours
    (info,) = ours - series(real["body"])  # Of the cache's many settings, the stand-in gives only a few.
    (real_info,) = (line for line in series(real["body"]) if line.startswith("vllm:cache_config_info{"))
    assert set(re.split("[{,}]", info)) <= set(re.split("[{,}]", real_info))


@named("routes")
def test_every_route_is_one_that_vllm_has(engines, version, name):
    paths = engines[version, "plain"].json("/openapi.json")["paths"]
    ours = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert {"POST /invocations", f"POST {CHAT}"} <= ours
    assert ours <= set(re.findall(r"[A-Z]+ /[^'\"]*", recording(version, name)["response"]["body"]))


@named("quality_")
def test_it_makes_the_calls_that_the_real_models_made(engines, version, name):
    for choice in ("auto", "required", "named"):
        request = recording(version, f"tool_{choice}")["request"]["json"]
        calls = engines[version, "plain"].json(CHAT, request)["choices"][0]["message"]["tool_calls"]
        assert [call["function"] for call in calls] == recording(version, name)[choice]


@named("auth_")
def test_a_key_guards_only_the_recorded_routes(tmp_path, version, name):
    real = recording(version, name)
    flags, env = (["--api-key", "sesame"], {}) if name == "auth_flag" else ([], {"VLLM_API_KEY": "sesame"})
    with serving(tmp_path, TEXT, *flags, version=version, env=env) as engine:
        statuses = {}
        for route in real["without_key"]:
            method, path = route.split()
            statuses[route] = engine.send(path, {**HELLO, "tokens": [49]} if method == "POST" else None).status
        assert statuses == real["without_key"]
        wrong = engine.send(CHAT, HELLO, {"Authorization": "Bearer other"})
        assert (wrong.status, wrong.read().decode()) == (real["wrong_key"]["status"], real["wrong_key"]["body"])
        assert engine.send(CHAT, HELLO, {"Authorization": "Bearer sesame"}).status == real["right_key"]
        assert ("sesame" in engine.log) == real["key_in_log"]


@named("startup_")
def test_the_recorded_flags_start_it_and_it_refuses_connections_until_then(tmp_path, version, name):
    real = recording(version, name)
    flags = real["server_args"][2:]
    for own in ("--port", "--tokenizer"):
        if own in flags:
            del flags[flags.index(own) : flags.index(own) + 2]
    with started(tmp_path, TEXT, *flags, version=version, env={"STANDIN_START_SECONDS": "0.4"}) as engine:
        timeline = [status(engine, "/health")]
        until(lambda: "startup complete" in engine.log)
        assert [*timeline, status(engine, "/health")] == [seen for _, seen in real["health_timeline"]]


def status(engine, path, body=None):
    try:
        with engine.send(path, body) as response:
            return response.status
    except ConnectionError:
        return "ConnectionRefusedError"


def streaming(engine, real):
    response = engine.send(CHAT, real["stream"]["request"])
    assert response.status == real["stream"]["status"]
    assert response.readline() + response.readline()
    return response


@named("sigterm_default")
def test_sigterm_closes_the_port_and_leaves_the_stream_hanging(tmp_path, version, name):
    real = recording(version, name)
    with serving(tmp_path, TEXT, version=version) as engine:
        stream = streaming(engine, real)
        engine.process.send_signal(signal.SIGTERM)
        until(lambda: not engine.listens())
        stream.fp.raw._sock.settimeout(0.5)  # only now, so that a busy machine cannot time the first event out
        with pytest.raises(TimeoutError):
            stream.read()
        assert engine.process.poll() is None
        stream.close()
        assert engine.process.wait(30) == 0


@named("sigterm_shutdown_timeout")
def test_sigterm_with_a_shutdown_timeout_lets_the_stream_finish(tmp_path, version, name):
    real = recording(version, name)
    # What lasts while it drains is the last state before the process is about to end.
    draining = [seen for at, *seen in real["timeline_t_health_metrics_newchat"] if at < 10][-1]
    with serving(tmp_path, TEXT, "--shutdown-timeout", "60", version=version) as engine:
        stream = streaming(engine, real)
        engine.set_faults("stall")  # holds the stream open for as long as the looking takes
        engine.process.send_signal(signal.SIGTERM)
        overflow = {**HELLO, "max_tokens": 9999}  # answered without a step
        until(
            lambda: [status(engine, "/health"), status(engine, "/metrics"), status(engine, CHAT, overflow)] == draining
        )
        engine.set_faults()
        last = events(stream.read().decode())[-2:]
        assert shape(last) == shape(events("\n\n".join(real["stream"]["last_events"])))
        assert last[-1]["usage"]["completion_tokens"] == real["stream"]["request"]["max_tokens"]
        assert engine.process.wait(30) == real["exit_code"]


@named("engine_sigkill")
def test_a_dead_core_ends_the_stream_with_an_error_event_and_exit_status_0(tmp_path, version, name):
    real = recording(version, name)
    with serving(tmp_path, TEXT, version=version) as engine:
        stream = streaming(engine, real)
        engine.set_faults("crash")
        assert events(stream.read().decode())[-1] == events("\n\n".join(real["stream"]["last_events"]))[-1]
        assert engine.process.wait(30) == real["exit_code"] == 0


@named("engine_crash")
def test_the_request_that_kills_the_core_gets_the_recorded_500(tmp_path, version, name):
    request, real = (recording(version, name)[part] for part in ("request", "response"))
    with serving(tmp_path, VISION, version=version, faults=["die-on-bad-words"]) as engine:
        response = engine.send(CHAT, {**request["json"], "bad_words": ["red"]})
        assert (response.status, response.read().decode()) == (real["status"], real["body"])


@named("engine_sigstop")
def test_a_stopped_core_looks_healthy_while_requests_hang(tmp_path, version, name):
    real = recording(version, name)
    with serving(tmp_path, TEXT, version=version) as engine:
        engine.set_faults("stall")
        stream = engine.send(CHAT, {**HELLO, "stream": True})
        with pytest.raises(TimeoutError):
            engine.send(CHAT, HELLO, timeout=0.3)
        assert (status(engine, "/health"), status(engine, "/v1/models")) == (real["health"]["status"], real["models"])
        until(lambda: set(real["metrics"][1:3]) <= set(engine.send("/metrics").read().decode().splitlines()))
        engine.set_faults()
        assert events(stream.read().decode())[-1]["choices"][0]["finish_reason"] == "stop"
