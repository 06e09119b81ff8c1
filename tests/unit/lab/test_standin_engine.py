"""Tests the stand-in engine (our fake vLLM server) for behaviour that the recordings of real vLLM do not cover."""

import argparse
import fcntl
import json
import shutil
import signal
import socket
import time

import openai
import pytest

from gaudi_fleet.agent.diagnosis.cause import diagnose
from gaudi_fleet.agent.probes.builtin.tools import WEATHER
from gaudi_fleet.lab.standins.engine import arguments, launch
from support.standin import GEMMA, LAGUNA, PLAIN, events, serving, started, until

CHAT = "/v1/chat/completions"


def asking(text, **options):
    return {"messages": [{"role": "user", "content": text}], **options}


@pytest.fixture(scope="module")
def laguna(tmp_path_factory):
    names = ("--served-model-name", "laguna", "other")
    with serving(tmp_path_factory.mktemp("laguna"), LAGUNA, *names, env={"NOTE": "a $b"}, fixes=None) as engine:
        yield engine


def test_the_official_client_gets_a_stream_and_a_tool_call(laguna):
    http = openai.DefaultHttpxClient(trust_env=False)
    create = openai.OpenAI(base_url=f"{laguna.url}/v1", api_key="none", http_client=http).chat.completions.create
    chunks = list(create(model="other", stream=True, **asking("What is the capital of Japan?")))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "The capital of Japan is Tokyo."
    assert chunks[-1].system_fingerprint == f"{socket.gethostname()}/{laguna.port}/unit"
    (call,) = create(model="laguna", tools=[WEATHER], **asking("Weather in New York?")).choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("get_weather", '{"city": "New York"}')


def test_it_finds_a_code_only_if_one_is_there(laguna):
    def answer(text):
        return laguna.json(CHAT, asking(f"{text} What is the secret code?"))["choices"][0]["message"]["content"]

    assert answer("The secret code is 4711.") == "The secret code is 4711."
    assert "does not give" in answer("The sky is blue.")


def test_it_tells_how_it_was_started_and_when_a_request_came(laguna):
    before = time.time()
    response = laguna.send("/no-such-route")
    assert float(response.getheader("X-Standin-Started")) < before <= float(response.getheader("X-Standin-Received"))
    told = laguna.json("/standin")
    assert (told["argv"][-2:], told["env"]["NOTE"], told["fixes"]) == (["laguna", "other"], "a $b", [])


def test_it_holds_hundreds_of_paced_streams(laguna):
    before = time.monotonic()
    streams = [laguna.send(CHAT, asking("Go on", stream=True, ignore_eos=True, max_tokens=51)) for _ in range(300)]
    assert {len(events(stream.read().decode())) for stream in streams} == {52}
    assert time.monotonic() - before >= 1


@pytest.mark.parametrize("body", [[], {"messages": 3}, {"messages": []}, asking("Hi", max_tokens="many")])
def test_a_malformed_request_is_a_400(laguna, body):
    assert laguna.send(CHAT, body).status == 400


def test_a_raw_gemma_prompt_loops_unless_the_tokenizer_adds_bos(tmp_path):
    fixed = tmp_path / "fixed"
    fixed.mkdir()
    template = '{"single": [{"SpecialToken": {"id": "<bos>"}}]}'
    (fixed / "tokenizer.json").write_text(f'{{"post_processor": {{"processors": [{template}]}}}}')
    for flags, loops in (([], True), (["--tokenizer", str(fixed)], False)):
        with serving(tmp_path, GEMMA, *flags, bos=False) as engine:
            assert engine.json("/v1/completions", {"prompt": "Hi"})["choices"][0]["text"].startswith("LLLL") == loops


def test_a_stream_that_outlasts_the_shutdown_timeout_is_ended(tmp_path):
    with serving(tmp_path, PLAIN, "--shutdown-timeout", "1") as engine:
        stream = engine.send(CHAT, asking("Go on", stream=True, ignore_eos=True, max_tokens=4000))
        engine.process.send_signal(signal.SIGTERM)
        assert "error" in events(stream.read().decode())[-1]
        assert engine.process.wait(30) == 0


def test_sigterm_is_lost_while_it_starts(tmp_path):
    with started(tmp_path, env={"STANDIN_START_SECONDS": "2"}) as engine:
        until(lambda: "loading" in engine.log)
        engine.process.send_signal(signal.SIGTERM)
        assert until(engine.listens)


def test_a_failed_start_leaves_a_log_that_can_be_diagnosed(tmp_path):
    with started(tmp_path, env={"STANDIN_FAULTS": "miscount,crash-at-start"}) as engine:
        assert engine.process.wait(30) == 1
        assert "out of memory" in diagnose(engine.log)


def test_a_missing_model_folder_is_refused_as_offline(tmp_path):
    shutil.rmtree(tmp_path)
    with pytest.raises(SystemExit, match="outgoing traffic has been disabled"):
        launch.prepare(arguments.parse(["serve", str(tmp_path)], "0.30.0"), {})


@pytest.mark.parametrize(
    ("version", "flags"),
    [("0.26.0", "--dtype bf16"), ("0.26.0", "--swap-space 4"), ("0.30.0", "--calculate-kv-scales")],
)
def test_it_refuses_the_flags_that_its_version_refuses(version, flags):
    with pytest.raises(SystemExit, match=r"^2$"):
        arguments.parse(["serve", "model", *flags.split()], version)


def test_it_knows_the_plugins_tool_parser_and_a_ports_only_in_that_ports_image():
    argv = ["serve", "model", "--enable-auto-tool-choice", "--tool-call-parser"]
    for name in ("minimax_m3_py", "standin"):
        assert arguments.parse([*argv, name], "0.26.0", port="standin").tool_call_parser == name
    with pytest.raises(SystemExit, match="invalid tool call parser: standin"):
        arguments.parse([*argv, "standin"], "0.26.0")


def test_it_takes_every_spelling_that_vllm_takes():
    line = "serve m --calculate-kv-scales --max_model_len=128K -tp 4 --max-num-seq 4 --max-num-seqs 8 -O3"
    flags = arguments.parse([*line.split(), "--limit-mm-per-prompt.image", "2"], "0.26.0")
    assert (flags.max_model_len, flags.tensor_parallel_size, flags.max_num_seqs) == (131072, 4, 8)
    assert flags.limit_mm_per_prompt == {"image": 2}


def test_it_needs_a_free_card_for_each_rank(tmp_path):
    def acquire(ranks):
        sizes = {"tensor_parallel_size": ranks, "pipeline_parallel_size": None, "data_parallel_size": None}
        launch.acquire_cards(argparse.Namespace(**sizes), tmp_path)

    for name in ("accel2", "accel6", "accel_controlD2"):
        (tmp_path / name).touch()
    with pytest.raises(SystemExit, match="synStatus=8"):
        acquire(3)
    acquire(2)
    with (tmp_path / "accel6").open() as card, pytest.raises(BlockingIOError):
        fcntl.flock(card, fcntl.LOCK_SH | fcntl.LOCK_NB)
    with pytest.raises(SystemExit, match="synStatus=8"):
        acquire(1)


def test_the_engine_records_its_named_requests_and_how_long_it_lived(tmp_path):
    def recorded():
        (path,) = tmp_path.glob("*.jsonl")
        return [json.loads(line) for line in path.read_text().splitlines()]

    with serving(tmp_path, env={"STANDIN_RECORDS": str(tmp_path)}) as engine:
        engine.send(CHAT, asking("Hello")).close()
        engine.set_faults("miscount")
        engine.send(CHAT, asking("Hello"), {"X-Request-Id": "r1"}).close()
        asked = time.time()
        until(lambda: recorded()[-1]["at"] > asked)
    start, request = (event for event in recorded() if event["event"] != "alive")
    assert start["fingerprint"] == f"{socket.gethostname()}/{engine.port}/unit"
    assert (request["id"], request["faults"]) == ("r1", ["miscount"])
