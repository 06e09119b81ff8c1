"""Tests `gaudi-fleet qualify --url`, the acceptance checks of a server, against a fake vLLM server.

A healthy server must pass, and each check must catch an injected fault.
"""

import itertools
import json
import os
import re
import signal
import subprocess
from dataclasses import replace

import pytest

from gaudi_fleet.agent.probes.stress.outcome import Outcome
from gaudi_fleet.qualify.checklist import NAMES, Checklist
from gaudi_fleet.qualify.url import candidate_at
from support.cli import PROGRAM, gaudi_fleet
from support.scripted import OK, relayed, scripted
from support.standin import EMBEDDER, GEMMA, LAGUNA, free_port, serving, until

KEY = "sk-qualify-secret"
NEED_A_HOST = {"cards", "doctor", "stability", "starts"}
SIXTEEN = ("--max-num-seqs", "16")


def qualified(url, *only, seconds=0.1):
    checklist = Checklist(candidate_at(url, None, None, None), seconds, say=print, save=lambda report: None)
    checklist.run(only)
    return checklist.report


def verdicts(checks):
    return {each["check"]: each["verdict"] for each in checks}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("engine"), GEMMA, *SIXTEEN) as engine:
        yield engine


@pytest.fixture
def engine(running):
    running.set_faults()
    return running


@pytest.mark.full
@pytest.mark.parametrize("kind", [GEMMA, LAGUNA], ids=["gemma", "laguna"])
def test_a_healthy_server_passes_and_the_report_has_versions_and_no_key(tmp_path, kind):
    with serving(tmp_path, kind, *SIXTEEN, "--max-model-len", "131072", "--api-key", KEY) as engine:
        flags = "--recipe", kind.subject.model, "--api-key-env", "KEY", "--minutes", "0.05", "--out", tmp_path / "r"
        done = gaudi_fleet("qualify", "--url", engine.url, *flags, "--json", env=os.environ | {"KEY": KEY})
    markdown, stored = (tmp_path / "r.md").read_text(), json.loads((tmp_path / "r.json").read_text())
    print(markdown)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == stored | {"problems": []}
    found = verdicts(stored["checks"])
    assert {name.partition(" ")[0] for name in found} == {*NAMES, "probe"} - {"probes"}
    assert {found[name] for name in NEED_A_HOST} == {"skipped"}
    assert {found[f"probe {name}"] for name in ("logprobs", "sampling", "warm-up", "cache", "padding")} == {"pass"}
    assert (stored["format"], stored["passed"], stored["versions"]["vllm"]) == (1, True, "0.30.0")
    assert re.search(r"\| published-speed \| info \| .* at 1 \(published (42\.9|53\.2)\)", markdown)
    assert "120 of 120" in markdown
    assert "0 of 1,000 lists" in markdown
    assert KEY not in done.stdout + done.stderr + markdown


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("fault", "check", "evidence"),
    [
        slow("miscount", "probes", "wanted 391, got 381"),
        slow("ignore-logit-bias", "probes", "logitsprocs-rows"),
        ("flaky-tools", "tool-calls", "114 of 120"),
        slow("rare-bad-logprobs", "logprob-lists", "3 of 1,000 lists were bad"),
        slow("skewed-sampler", "sampler", "chi-squared"),
        slow("error-when-full", "soak", "HTTP 500"),
        ("ignore-seed", "seeds", "0 of 12 same-seed repeats"),
        slow("slow-seeds", "seeded-speed", "wanted at least 80%"),
    ],
)
def test_each_check_fails_on_its_planted_fault(engine, fault, check, evidence):
    engine.set_faults(fault)
    report = qualified(engine.url, check)
    assert not report.passed
    assert [each for each in report.checks if each.verdict == "fail" and evidence in each.text], report


def test_a_sampler_that_gives_every_seed_the_same_text_fails(engine):
    with scripted(lambda path, body: relayed(engine, path, body and body | {"seed": 1})) as url:
        (finding,) = qualified(url, "seeds").checks
    assert (finding.verdict, finding.figures) == ("fail", {"equal": 12, "distinct": 1})


@pytest.mark.full
def test_an_abort_that_kills_the_engine_fails_the_soak_and_the_rest_is_skipped(tmp_path):
    with serving(tmp_path, GEMMA, faults=["die-on-abort"]) as engine:
        soak, seeds = qualified(engine.url, "soak", "seeds", seconds=20).checks
    assert (soak.verdict, seeds.verdict, seeds.text) == ("fail", "skipped", "the engine gave no valid reply after soak")


def test_an_engine_that_has_stopped_answering_is_not_stable_although_it_has_yet_to_exit(engine):
    def dying(path, body):
        return [] if body and lost else relayed(engine, path, body)

    lost = False
    with scripted(dying) as url:
        unchanged = {"stability": lambda: Outcome(True, "the same engine ran throughout")}
        candidate, lost = replace(candidate_at(url, None, None, None), host_checks=unchanged), True
        checklist = Checklist(candidate, 0.1, say=print, save=lambda report: None)
        checklist.run(("soak", "stability"))
    soak, stability = checklist.report.checks
    assert (soak.verdict, stability.verdict) == ("fail", "fail")
    assert stability.text.startswith("the engine gave no valid reply after soak")


@pytest.mark.full
def test_a_restart_fails_the_soak_although_no_request_did(engine):
    starts = itertools.count(1)

    def restarting(path, body):
        return (
            [OK, f"process_start_time_seconds {next(starts)}\n"] if path == "/metrics" else relayed(engine, path, body)
        )

    with scripted(restarting) as url:
        (soak,) = qualified(url, "soak").checks
    assert (soak.verdict, soak.figures["errors"], soak.figures["restarts"]) == ("fail", 0, 1)


@pytest.mark.full
@pytest.mark.parametrize(("paused", "verdict"), [(1, "pass"), (1000, "fail")])
def test_streams_may_pause_while_a_bias_compiles_once_but_not_again_and_again(engine, paused, verdict):
    turns = itertools.count()

    def compiling(path, body):
        head, text = relayed(engine, path, body)
        first, end, rest = text.partition("\n\n")
        return [head, first + end, 4 if "logit_bias" in body and next(turns) < paused else 0, rest]

    with scripted(compiling) as url:
        assert qualified(url, "pauses").checks[0].verdict == verdict


@pytest.mark.full
def test_a_slow_engine_is_only_reported(engine):
    engine.set_faults("half-speed")
    report = qualified(engine.url, "published-speed")
    assert (report.passed, report.checks[0].verdict) == (True, "info")
    assert report.checks[0].figures["streams_1"] < 35


def test_checks_of_parameters_that_speculative_decoding_lacks_are_skipped(tmp_path):
    with serving(tmp_path, GEMMA, "--speculative-config", '{"method": "mtp"}') as engine:
        found = candidate_at(engine.url, None, None, None)
        subject = replace(found.suite.subject, unsupported=("logit_bias", "seed"))
        checklist = Checklist(replace(found, suite=replace(found.suite, subject=subject)), 0, print, lambda _: None)
        checklist.run(("pauses", "seeds", "seeded-speed"))
    assert [each.verdict for each in checklist.report.checks] == ["skipped"] * 3


def test_a_folder_as_out_gets_a_report_of_the_usual_name(engine, tmp_path):
    done = gaudi_fleet("qualify", "--url", engine.url, "--only", "starts", "--out", f"{tmp_path}/")
    assert (done.returncode, [path.name[:8] for path in tmp_path.iterdir()]) == (0, ["qualify-"] * 2)


def test_an_embedder_gets_its_probes_and_nothing_that_generates(tmp_path):
    recipe = {"meta": {"tasks": ["embedding"]}, "model": {"model_id": EMBEDDER.subject.model}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe | {"gaudi": {"cards": {"total": 1}}}))
    with serving(tmp_path, EMBEDDER) as engine:
        done = gaudi_fleet("qualify", "--url", engine.url, "--recipe", "./recipe.yaml", "--json", cwd=tmp_path)
    found = verdicts(json.loads(done.stdout)["checks"])
    assert done.returncode == 0
    assert [name for name in found if found[name] != "skipped"] == ["probe health", "probe embedding"]
    assert len([*tmp_path.glob("qualify-*.md"), *tmp_path.glob("qualify-*.json")]) == 2


@pytest.mark.full
def test_ctrl_c_keeps_the_finished_checks(engine, tmp_path):
    out = tmp_path / "r.json"
    argv = [PROGRAM, "qualify", "--url", engine.url, "--only", "tool-calls,soak", "--out", out]
    with subprocess.Popen(["env", "--default-signal=INT", *argv], stdout=subprocess.PIPE, text=True) as process:
        until(lambda: out.exists() and "tool-calls" in out.read_text(), 120)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[0]
    stored = json.loads(out.read_text())
    assert (process.returncode, "unfinished, no failure" in said) == (1, True)
    assert (verdicts(stored["checks"]), stored["complete"], stored["passed"]) == ({"tool-calls": "pass"}, False, False)


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--only soke", 2, "did you mean soak?"),
        ("--minutes 0", 2, "give a number above 0"),
        ("--minutes nan", 2, "give a number above 0"),
        ("--out taken", 2, "taken.md: exists"),
        ("--api-key-env UNSET_VARIABLE", 2, "is not set"),
        ("", 1, "no connection"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, flags, status, words):
    (tmp_path / "taken.md").touch()
    done = gaudi_fleet("qualify", "--url", f"http://127.0.0.1:{free_port()}", *flags.split(), cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["taken.md"]
