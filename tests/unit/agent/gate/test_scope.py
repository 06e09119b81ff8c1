"""Tests which test requests (probes) a vLLM engine must pass at its first start, at a later one and after a stall.

The real gate, the engine's health-check sidecar, sends them to a fake vLLM server.
"""

import contextlib
import json
import re
import threading
from dataclasses import replace

import pytest

from gaudi_fleet.agent import codec, paths, store
from gaudi_fleet.agent.gate.daemon import EngineMonitor
from gaudi_fleet.agent.gate.scope import proven_probes
from gaudi_fleet.agent.host import cards
from gaudi_fleet.agent.host.replica_files import ReplicaFiles, host_receipts
from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.probes import Mode, Result, Verdict
from gaudi_fleet.agent.model.replica import Assignment, EngineStart, GateState, Phase, Receipt, Replica, Scope
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.agent.queries import replicas
from gaudi_fleet.spec import recipe_suite
from support import REPOSITORY
from support.standin import GEMMA, LAGUNA, serving, suite_with, until

PAGE = (REPOSITORY / "docs/probes.md").read_text()
# What every run of the probes cost at 3f354d9, by the stand-in's vllm:prompt_tokens_total with the same recipes.
RELEASED_COST = {"Gemma": 432_584, "Laguna": 421_156}
SLACK = 1500  # tokens: the speed probe takes more rounds on a busy machine
TIMERS = Timers(watch_interval=0.05, stall_timeout=0.5, probe_retry=3600)
SMALL = suite_with(GEMMA.subject, {"health": "block", "needle": "block", "logprobs": {"mode": "warn", "requests": 2}})


class Host:
    """A host's files in a temporary folder, with one stand-in engine behind every replica."""

    def __init__(self, engine):
        self.engine, self.starts = engine, 0

    @contextlib.contextmanager
    def start(self, suite=SMALL, name="llm-1", release="r1", timers=TIMERS):
        """One start of a replica, from when its gate has come to a verdict."""
        self.starts += 1
        files, start = ReplicaFiles(name), EngineStart(f"start{self.starts}", release, 0)
        files.save(Replica(name, "llm", 0, Assignment(release, "image", "main", (0,), suite), None, 60, 60, timers))
        files.save_start(start)
        monitor = threading.Thread(target=EngineMonitor(files, start).run)
        monitor.start()
        try:
            reaches(files, Phase.SERVING, Phase.FAILED)
            yield files
        finally:
            files.save_start(replace(start, closed=1, asked=True))
            monitor.join()

    def scope_of_start(self, **options):
        with self.start(**options):
            return next(host_receipts()).scope

    def stall(self, files):
        self.engine.set_faults("stall")
        with contextlib.closing(self.engine.send("/v1/completions", {"prompt": "Hi", "stream": True})):
            reaches(files, Phase.STALLED)
        self.engine.set_faults()
        reaches(files, Phase.SERVING)

    def prompt_tokens(self):
        with self.engine.send("/metrics") as response:
            return float(re.search(r"(?m)^vllm:prompt_tokens_total\S+ (\S+)", response.read().decode())[1])


def reaches(files, *phases):
    until(lambda: files.phase()[0] in phases, 120)


@pytest.fixture
def hosting(tmp_path, monkeypatch):
    for name in ("RUN", "RUNS", "REPLICAS", "HOLDS"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    with contextlib.ExitStack() as stack:

        def host(kind=GEMMA, **options):
            engine = stack.enter_context(serving(tmp_path, kind, **options))
            monkeypatch.setattr(paths, "engine_port", lambda slot: engine.port)
            return Host(engine)

        yield host


@pytest.mark.parametrize(("model", "kind"), [("Gemma", GEMMA), ("Laguna", LAGUNA)])
def test_a_later_start_costs_at_most_40_percent_and_a_return_from_a_stall_5(hosting, model, kind):
    suite = recipe_suite(kind.subject.model)
    host = hosting(replace(kind, subject=suite.subject))
    with host.start(suite):
        first = host.prompt_tokens()
    with host.start(suite) as files:
        later = host.prompt_tokens() - first
        host.stall(files)
        stall = host.prompt_tokens() - first - later
    recheck, repeat, full = host_receipts()
    assert [(r.scope, r.passed) for r in (full, repeat, recheck)] == [(scope, True) for scope in Scope]
    assert [result.probe for result in repeat.results] == [result.probe for result in full.results]
    assert later <= 0.40 * RELEASED_COST[model]
    assert stall <= 0.05 * RELEASED_COST[model]
    documented = re.search(rf"(?m)^\| {model} \| ([\d,]+) \| ([\d,]+) .*?\| ([\d,]+) .*?\|$", PAGE).groups()
    assert [int(figure.replace(",", "")) for figure in documented] == pytest.approx([first, later, stall], abs=SLACK)


def test_a_pass_counts_for_the_host_until_the_release_the_settings_or_the_driver_change(hosting, monkeypatch):
    host = hosting()
    assert host.scope_of_start() is Scope.FULL
    assert host.scope_of_start(name="llm-2") is Scope.REPEAT
    assert host.scope_of_start(release="r2") is Scope.FULL
    assert host.scope_of_start() is Scope.REPEAT
    assert host.scope_of_start(suite=replace(SMALL, choices=SMALL.choices[:2])) is Scope.FULL
    monkeypatch.setattr(cards, "loaded_driver", lambda: "1.25.0")
    assert host.scope_of_start() is Scope.FULL


def test_a_later_start_can_still_fail_and_then_the_next_is_a_first_start_again(hosting):
    host = hosting()
    host.scope_of_start()
    host.engine.set_faults("lose-middle")
    with host.start(name="llm-2") as files:
        assert (files.phase()[0], next(host_receipts()).scope) == (Phase.FAILED, Scope.REPEAT)
    host.engine.set_faults()
    assert [host.scope_of_start(), host.scope_of_start()] == [Scope.FULL, Scope.REPEAT]


def test_wrong_answers_to_the_watchdog_make_the_next_start_a_first_start(hosting):
    host = hosting()
    with host.start(timers=replace(TIMERS, recheck_interval=0.05, stall_timeout=60)) as files:
        host.engine.set_faults("miss-needle")
        reaches(files, Phase.FAILED)
    host.engine.set_faults()
    assert host.scope_of_start() is Scope.FULL


def test_a_warning_outlasts_a_stall_and_its_probe_still_binds_the_next_release(hosting):
    host = hosting(faults=["refuse-logprob-ids"])
    with host.start() as files:
        host.stall(files)
        assert "logprobs" not in [result.probe for result in next(host_receipts()).results]
        assert "suspect logprob-token-ids" in files.phase()[1]
    assert replicas.read()[0].passed == ("health", "needle", "logprobs")


def test_a_death_in_a_probe_is_on_record_even_if_the_start_has_ended_before_the_gate_learns_of_it(hosting):
    host = hosting(faults=["die-on-prompt-logprobs"])
    with host.start(suite=replace(SMALL, choices=())) as files:
        replica = files.load()
    ended = EngineStart("dying", "r1", 0, closed=1, ended=True)
    files.save(replace(replica, current=replace(replica.current, suite=SMALL)))
    files.save_start(ended)
    EngineMonitor(files, ended)._probe()
    assert (files.phase()[0], next(host_receipts()).passed) == (Phase.EXITED, False)
    assert "`logprobs: off` skips it" in swap._refusal(files)


def test_a_receipt_of_3f354d9_still_admits_and_shortens_nothing(hosting):
    host = hosting()
    host.scope_of_start()
    (path,) = paths.RUNS.glob("*/*.json")
    stored = json.loads(path.read_text())
    del stored["scope"], stored["conditions"]
    for result in stored["results"]:
        del result["minor"]
    path.write_text(json.dumps(stored))
    assert ReplicaFiles("llm-1").admission("r1") == store.load(Receipt, path) == codec.decode(Receipt, stored)
    assert [host.scope_of_start(), host.scope_of_start()] == [Scope.FULL, Scope.REPEAT]


def test_a_damaged_receipt_may_have_been_a_failure(hosting):
    host = hosting()
    host.scope_of_start()
    host.scope_of_start()
    max(paths.RUNS.glob("*/*.json")).write_text("{")
    assert host.scope_of_start() is Scope.FULL


def test_a_probe_that_warned_is_not_proven_and_a_recheck_proves_nothing():
    def receipt(scope, needle):
        results = [Result(name, Mode.WARN, v, "", "", 0) for name, v in (("health", Verdict.PASS), ("needle", needle))]
        return Receipt("llm-1", "r1", "start", 0, 1, True, tuple(results), scope, "same")

    newest_first = [receipt(Scope.RECHECK, Verdict.PASS), receipt(Scope.FULL, Verdict.FAIL)]
    assert proven_probes(newest_first, "llm-1", "r1", "same") == {"health"}


def test_a_replica_that_failed_runs_in_full_even_if_its_neighbour_has_passed_since(hosting):
    host = hosting()
    host.engine.set_faults("lose-middle")
    host.scope_of_start()
    host.engine.set_faults()
    scopes = [host.scope_of_start(name=name) for name in ("llm-2", "llm-1", "llm-1")]
    assert scopes == [Scope.FULL, Scope.FULL, Scope.REPEAT]


def test_a_repeat_that_was_under_way_when_a_neighbour_failed_does_not_bring_the_earlier_pass_back(hosting):
    host = hosting()
    host.scope_of_start()
    (full,) = host_receipts()
    ReplicaFiles("llm-2").keep_receipt(replace(full, replica="llm-2", passed=False))
    ReplicaFiles("llm-1").keep_receipt(replace(full, scope=Scope.REPEAT))
    assert host.scope_of_start() is Scope.FULL


def test_a_late_refusal_of_the_release_before_does_not_fail_a_swap(hosting, monkeypatch):
    with hosting().start() as files:
        replica = files.load()
    files.save_start(EngineStart("dead", "r0", 0, closed=1, ended=True))

    def old_gate_concludes(name):
        files.save_gate_state(GateState("dead", Phase.FAILED, "logprobs killed the engine"))

    def new_engine_passes(seconds):
        files.save_start(EngineStart("new", "r1", 0))
        files.save_gate_state(GateState("new", Phase.SERVING))

    monkeypatch.setattr(swap.systemd, "start_replica", old_gate_concludes)
    monkeypatch.setattr(swap.job_runner, "report", lambda *_, **__: None)
    monkeypatch.setattr(swap.time, "sleep", new_engine_passes)
    assert swap._start(replica) is None
