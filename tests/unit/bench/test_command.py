"""Tests `gaudi-fleet bench --url` as a user types it, against a fake vLLM server."""

import csv
import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gaudi_fleet.agent.probes import load
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.cli.commands.bench import command
from gaudi_fleet.cli.main import main
from support import REPOSITORY
from support.standin import GEMMA, free_port, recording, serving, until

KEY = "sk-bench-secret"
QUICK = "--api-key-env KEY --output-tokens 4 --rounds 2"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("bench"), GEMMA, "--enable-prompt-tokens-details", "--api-key", KEY) as engine:
        yield engine


@pytest.fixture
def bench(engine, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEY", KEY)
    engine.set_faults()

    def gaudi_fleet(line, status=0):
        monkeypatch.setattr(sys, "argv", ["gaudi-fleet", "bench", *shlex.split(line.replace("URL", engine.url))])
        with pytest.raises(SystemExit) as caught:
            main()
        out, err = capsys.readouterr()
        assert caught.value.code == status, err
        assert KEY not in out + err
        return out + err if status else out

    return gaudi_fleet


def test_a_sweep_gives_tables_findings_and_three_files(bench):
    out = bench(f"--url URL/v1 {QUICK} --concurrency 4,1 --context 512,16K --price 5 --latency-target 1m --out run")
    assert out.index("Cold") < out.index("Warm") < out.index("up to 4 streams within a p95 TTFT of 60 s, at")
    assert "accepts 8,151 tokens, and refuses 8,193" in out
    results = json.loads(Path("run.json").read_text())
    assert (results["format"], results["complete"], results["target"]["model"]) == (1, True, GEMMA.subject.model)
    rows = list(csv.DictReader(Path("run.csv").read_text().splitlines()))
    assert [(row["concurrency"], row["warm"]) for row in rows] == [(n, w) for n in "14" for w in ("False", "True")]
    assert {(row["prompt_tokens"], row["cached_tokens"], row["output_tokens"]) for row in rows} == {
        ("512.0", "0.0", "4.0")
    }
    assert sorted(path.name for path in Path().iterdir()) == ["run.csv", "run.json", "run.svg"]
    assert all(KEY not in path.read_text() for path in Path().iterdir())
    assert "run.json: exists" in bench("--url URL --out run", 2)


def test_a_shared_prefix_shows_as_cached_tokens_once_warm(bench):
    results = json.loads(bench(f"--url URL {QUICK} --concurrency 1 --context 1K --shared-prefix 50% --json"))
    assert results["rows"][0]["cached_tokens"] < results["rows"][1]["cached_tokens"] == 512


def test_compare_reads_two_files_or_one_beside_its_recipe(bench):
    bench(f"--url URL {QUICK} --concurrency 1 --context 128 --out a")
    same = json.loads(bench("compare a.json a.json --json"))
    assert {each["change"] for each in same["differences"]} == {0}
    assert "Gaudi Cookbook" in bench("compare a.json")
    assert re.search(r"128 +1 +decode_stream +42.9 ", bench(f"compare {GEMMA.subject.model} a.json"))
    assert "the nearest sweep is --context 1K" in bench("compare poolside/Laguna-S-2.1 a.json", 2)
    assert "neither a file nor a recipe" in bench("compare example/other a.json", 2)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_sweep_keeps_its_rows(bench, engine, stop):
    line = f"bench --url {engine.url} {QUICK} --rounds 20 --out run"
    main = "from gaudi_fleet.cli.main import main; main()"
    argv = ["env", "--default-signal=INT", sys.executable, "-c", main, *line.split()]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            until(Path("run.svg").exists)
            engine.set_faults("stall")
            process.send_signal(stop)
            out, _ = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, "unfinished; kept run.json" in out, "Traceback" in out) == (1, True, False)
    results = json.loads(Path("run.json").read_text())
    assert not results["complete"]
    assert {row["errors"] for row in results["rows"]} == {0}


def test_a_cancelled_round_hangs_up_on_a_silent_server(bench, engine):
    engine.set_faults("stall")

    def all_waiting():
        with engine.send("/metrics") as response:
            return re.search(rb"num_requests_running\S* 3", response.read())

    done = load.run(Transport(engine.url, KEY), load.Load(GEMMA.subject.model, 3, 16, 4, 900), all_waiting)
    assert [sample.error.startswith("a cut stream") for sample in done.samples] == [True] * 3


@pytest.mark.parametrize("version", ["0.26.0", "0.30.0"])
def test_a_recorded_stream_of_real_vllm_is_counted_by_its_usage(version):
    class Recorded(Transport):
        def stream(self, *_):
            return iter(events)

    body = recording(version, "chat_stream")["response"]["body"]
    events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {")]
    (sample,) = load.run(Recorded(""), load.Load("smol", 1, 16, 10, 1), lambda: False).samples
    usage = events[-1]["usage"]
    assert (sample.error, sample.tokens, sample.prompt_tokens) == (
        "",
        usage["completion_tokens"],
        usage["prompt_tokens"],
    )


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("", 2, "either INVENTORY and REPLICA, or --url"),
        ("--url 127.0.0.1:8000", 2, "not an HTTP address"),
        ("--url URL/v1\u201d", 2, "not an HTTP address"),
        ("--url http://127.0.0.1:port", 2, "not an HTTP address"),
        (f"--url http://me:{KEY}@127.0.0.1", 2, "no login"),
        ("--url URL --concurrency 0", 2, "a whole number above 0"),
        ("--url URL --concurrency 1,2048", 2, "at most 1,024"),
        ("--url URL --context 1K,", 2, "a whole number above 0"),
        ("--url URL --price nan", 2, "dollars above 0"),
        ("--url URL --shared-prefix 0.5", 2, "a percentage"),
        ("--url URL --latency-target soon", 2, "a duration"),
        ("--url URL --api-key-env UNSET", 2, "UNSET is not set"),
        ("--url URL --out nowhere/run", 2, "cannot be written"),
        ("--url URL", 1, "check the API key"),
        ("--url URL --api-key-env KEY --model other", 1, "check the URL and --model"),
        (f"--url http://127.0.0.1:{free_port()}", 1, "no connection"),
        ("compare missing.json", 2, "cannot be read"),
    ],
    ids=lambda value: re.sub(r":\d+", "", str(value)),
)
def test_a_mistake_is_named_and_leaves_no_file(bench, line, status, text):
    assert text in bench(line, status)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("content", "text"),
    [(b"a,b\n", "does not hold"), (b"\xff", "does not hold"), (b"[]", "does not hold"), (b'{"format": 2}', "upgrade")],
)
def test_compare_refuses_a_file_that_it_cannot_trust(bench, content, text):
    Path("a.json").write_bytes(content)
    assert text in bench("compare a.json", 2)


def test_the_manual_has_every_option():
    page = (REPOSITORY / "docs/bench.md").read_text()
    assert [flag for each in command.params for flag in each.opts if flag[0] == "-" and f"`{flag}" not in page] == []
