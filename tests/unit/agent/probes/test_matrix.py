"""Tests that the probes (known-answer checks) catch each silent fault of a fake vLLM engine, and pass a healthy one.

Each fault must be caught by the probe meant for it. The matrix of faults and probes is read from docs/probes.md, so the
page cannot claim a row that does not hold.
"""

import contextlib
import re
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.probes import Verdict
from gaudi_fleet.agent.probes import choose, run
from gaudi_fleet.agent.probes.builtin import PROBES, drift
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.agent.probes.probe import DriftBaseline
from gaudi_fleet.lab.standins.engine.faults import SYMPTOMS
from support import REPOSITORY
from support.standin import EMBEDDER, GEMMA, HYBRID, IMAGE_EMBEDDER, LAGUNA, RERANKER, VERSIONS, serving

KINDS = {"gemma": GEMMA, "laguna": LAGUNA, "embedder": EMBEDDER}
KINDS |= {"hybrid": HYBRID, "reranker": RERANKER, "image embedder": IMAGE_EMBEDDER}
PAGE = (REPOSITORY / "docs/probes.md").read_text()
MATRIX = re.findall(rf"(?m)^\| `([\w-]+)` \| .+? \| ({'|'.join(KINDS)}) \| ([\w-]+) \| `(.+?)` \|", PAGE)
SETTINGS = {"recompile": {"warm-up": {"within": "0.9s", "lengths": [2048]}}, "half-speed": {"speed": {"baseline": 50}}}


def full_size(kind):
    return replace(kind, subject=replace(kind.subject, context=131072))


def only(subject, name, *layers):
    return choose(subject, *layers, {other: "off" for other in PROBES if other != name})


def alarms(engine, subject):
    return [str(result) for result in run(engine.url, choose(subject)) if result.verdict is not Verdict.PASS]


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(serving(tmp_path_factory.mktemp(name), kind)) for name, kind in KINDS.items()}


@pytest.fixture(scope="module")
def yardsticks(engines):
    """The references that the engines record while they are healthy."""
    recorded = {}
    for kind in ("gemma", "laguna"):
        engines[kind].set_faults()
        recorded[kind] = DriftBaseline(drift.record(Transport(engines[kind].url), KINDS[kind].subject))
    return recorded


def test_the_matrix_has_every_probe():
    assert len(MATRIX) >= 52
    assert {probe for _, _, probe, _ in MATRIX} == set(PROBES)


@pytest.mark.parametrize(("fault", "kind", "probe", "evidence"), MATRIX)
def test_a_silent_fault_is_caught_by_the_probe_meant_for_it(engines, yardsticks, fault, kind, probe, evidence):
    engine = engines[kind]
    engine.set_faults(fault)
    suite = only(KINDS[kind].subject, probe, SETTINGS.get(fault, {}))
    (result,) = run(engine.url, suite, baseline=yardsticks.get(kind))
    assert result.verdict is (Verdict.INCONCLUSIVE if fault == "think-forever" else Verdict.FAIL)
    assert evidence in str(result)
    assert result.request
    assert result.suspect
    assert engine.send("/health").status == 200


@pytest.mark.full
@pytest.mark.parametrize(("fault", "kind", "probe", "evidence"), MATRIX)
def test_a_silent_fault_is_caught_in_the_whole_suite_of_a_first_start(
    engines, yardsticks, fault, kind, probe, evidence
):
    engines[kind].set_faults(fault)
    suite = choose(KINDS[kind].subject, {probe: "block"}, SETTINGS.get(fault, {}))
    results = run(engines[kind].url, suite, baseline=yardsticks.get(kind))
    assert [evidence in str(result) for result in results if result.probe == probe and result.blocks] == [True]


@pytest.mark.parametrize("start", [n if n < 3 else pytest.param(n, marks=pytest.mark.full) for n in range(100)])
def test_a_healthy_start_raises_no_alarm(tmp_path, start):
    kind = full_size(EMBEDDER if start % 10 == 2 else (GEMMA, LAGUNA)[start % 2])
    with serving(tmp_path, kind, version=VERSIONS[start // 2 % 2]) as engine:
        assert alarms(engine, kind.subject) == []


@pytest.mark.parametrize("kind", [pytest.param("hybrid", marks=pytest.mark.full), "reranker", "image embedder"])
def test_a_healthy_model_of_another_kind_raises_no_alarm(engines, kind):
    engines[kind].set_faults()
    assert alarms(engines[kind], KINDS[kind].subject) == []


def test_no_probe_sees_an_engine_that_fails_a_fifth_of_other_requests(engines):
    engine = engines["gemma"]
    engine.set_faults("fail-under-traffic")
    assert alarms(engine, GEMMA.subject) == []
    statuses = [engine.send("/v1/completions", {"prompt": "Hello", "max_tokens": 1}).status for _ in range(10)]
    assert sorted(statuses) == [200] * 8 + [500] * 2


def test_a_parser_that_compels_no_call_is_no_alarm_unless_a_grammar_is_expected(engines):
    engines["laguna"].set_faults("no-tool-grammar")
    for grammar, verdict in (({}, Verdict.PASS), ({"grammar": "true"}, Verdict.FAIL)):
        (result,) = run(engines["laguna"].url, only(LAGUNA.subject, "tools", {"tools": grammar}))
        assert result.verdict is verdict


@pytest.mark.parametrize(("name", "fault"), [("logprobs", "no-prompt-logprobs"), ("vision", "blind")])
def test_an_engine_that_openly_lacks_logprob_token_ids_gets_a_warning_and_is_still_judged(engines, name, fault):
    def probe(*faults):
        engines["gemma"].set_faults("refuse-logprob-ids", *faults)
        return run(engines["gemma"].url, only(GEMMA.subject, name, {name: "block"}))[0]

    warned = probe()
    assert (warned.verdict, warned.blocks, warned.sound) == (Verdict.FAIL, False, True)
    assert (warned.request, warned.suspect) == ("logprob_token_ids", "logprob-token-ids")
    assert "HTTP 500" in warned.measured
    assert probe(fault).blocks


def test_vision_scores_from_the_top_20_when_the_wrong_ids_come_back(engines):
    engines["gemma"].set_faults("ignore-logprob-ids")
    (result,) = run(engines["gemma"].url, only(GEMMA.subject, "vision", {"vision": "block"}))
    assert (result.blocks, result.suspect) == (False, "logprob-token-ids")


def test_laguna_without_its_template_flag_leaks_reasoning_to_ordinary_requests(tmp_path):
    with serving(tmp_path, LAGUNA, "--default-chat-template-kwargs", "{}") as engine:
        (result,) = run(engine.url, only(LAGUNA.subject, "reasoning"))
    assert "thinking by default" in result.request
    assert "</think> in the content" in result.measured


@pytest.mark.parametrize(
    ("kind", "fix"),
    [
        pytest.param(
            kind, fix, marks=() if fix.startswith(("laguna", "gemma4", "gather", "logprob")) else pytest.mark.full
        )
        for kind in ("gemma", "laguna")
        for fix in SYMPTOMS[KINDS[kind].model_type]
    ],
)
def test_a_missing_fix_raises_an_alarm_that_names_it_even_if_it_kills_the_engine(tmp_path, kind, fix):
    kind = KINDS[kind]
    with serving(tmp_path, kind, fixes=SYMPTOMS[kind.model_type].keys() - {fix}) as engine:
        raised = " ".join(alarms(engine, kind.subject))
        if SYMPTOMS[kind.model_type][fix].startswith("die-"):
            assert "EngineDeadError" in engine.log
            assert "HTTP 500" in raised or "a cut reply" in raised  # of concurrent requests, some are never read
        assert fix in raised


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "fix"),
    [(HYBRID, "gdn-prefix-cache"), (HYBRID, "hybrid-decode-pad"), (IMAGE_EMBEDDER, "mm-pooling-inputs")],
)
def test_a_missing_fix_of_another_kind_of_model_raises_only_its_own_alarm(tmp_path, kind, fix):
    with serving(tmp_path, kind, fixes=SYMPTOMS[kind.model_type].keys() - {fix}) as engine:
        assert [fix in alarm for alarm in alarms(engine, kind.subject)] == [True]


@pytest.mark.parametrize("kind", [GEMMA, LAGUNA])
def test_a_live_run_does_not_kill_an_engine_without_fixes(tmp_path, kind):
    with serving(tmp_path, kind, fixes=[]) as engine:
        results = run(engine.url, choose(kind.subject), live=True)
        assert {"health", "tools", "needle", "exact", "isolation"} <= {result.probe for result in results}
        assert engine.send("/health").status == 200
