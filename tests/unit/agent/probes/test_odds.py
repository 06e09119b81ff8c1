"""Computes how often the probes (known-answer checks) refuse a healthy engine by chance, and tests that it is rare.

The figure is worked out from the real retry rules and the real probe suites.
"""

import math
import re
from collections import Counter

import pytest

from gaudi_fleet.agent.probes import choose, liveness, run
from gaudi_fleet.agent.probes.builtin import PROBES, exact, needle, reasoning, tools, vision
from gaudi_fleet.agent.probes.failures import WrongAnswer
from gaudi_fleet.agent.probes.retries import INCONCLUSIVE_TRIES, with_retries, with_second_run
from support import REPOSITORY
from support.scripted import relayed, scripted
from support.standin import GEMMA, LAGUNA, serving, suite_with

PAGE = (REPOSITORY / "docs/probes.md").read_text()
SKIPS_THINKING = 0.08  # Laguna on sums: 8 of 100 in a public study
# Isolation and sampling are left out. They compare greedy or seeded answers with a control, not by chance.
BY_CHANCE = {
    "tools": tools,
    "needle": needle,
    "exact": exact,
    "reasoning": reasoning,
    "vision": vision,
    "liveness": liveness,
}


def chance_of_failing(rule, miss, history=()):
    """The exact probability that `rule` fails, by running it on every sequence of right and wrong answers."""
    answers = iter(history)

    def attempt():
        if not next(answers):
            raise WrongAnswer("request", "wanted", "got")

    try:
        rule(attempt)
    except WrongAnswer:
        return 1
    except StopIteration:
        right, wrong = (chance_of_failing(rule, miss, (*history, answer)) for answer in (True, False))
        return (1 - miss) * right + miss * wrong
    return 0


def any_of(chances):
    return 1 - math.prod(1 - chance for chance in chances)


def chance_of_refusal(questions, miss):
    each = chance_of_failing(with_retries, miss)
    first_runs = {name: [each] * count for name, count in questions.items() if name != "liveness"}
    if "reasoning" in questions:  # Two of its questions also need some reasoning in one of their replies.
        first_runs["reasoning"] += [SKIPS_THINKING**INCONCLUSIVE_TRIES] * 2
    assert all(PROBES[name].second_run for name in first_runs)
    runs = [*map(any_of, first_runs.values()), *[each] * questions["liveness"]]
    return any_of(chance_of_failing(with_second_run, failing) for failing in runs)


@pytest.mark.parametrize(("model", "kind"), [("Gemma", GEMMA), ("Laguna", LAGUNA)])
def test_fewer_than_1_in_200_healthy_starts_are_refused_even_when_every_probe_blocks(
    tmp_path, monkeypatch, model, kind
):
    asked = []
    for name, module in BY_CHANCE.items():
        monkeypatch.setattr(
            module, "with_retries", lambda attempt, name=name: asked.append(name) or with_retries(attempt)
        )
    with serving(tmp_path, kind) as engine:
        on = [choice.name for choice in choose(kind.subject).choices if choice.mode != "off"]
        assert not any(result.blocks for result in run(engine.url, choose(kind.subject, dict.fromkeys(on, "block"))))
    chances = [chance_of_refusal(Counter(asked), miss) for miss in (0.03, 0.05)]
    assert max(chances) < 1 / 200
    assert re.findall(rf"(?m)^\| {model} \| (\d+) \| ([\d.]+%) \| ([\d.]+%) \|$", PAGE) == [
        (str(len(asked)), *(f"{chance:.2%}" for chance in chances))
    ]


@pytest.mark.parametrize(("misses", "blocks"), [(3, False), (4, True)])
def test_a_blocking_probe_that_failed_by_wrong_answers_alone_runs_once_more(tmp_path, misses, blocks):
    left = ["Answer: 381"] * misses

    def slips(text):
        return text.replace("Answer: 391", left.pop()) if left and "Answer: 391" in text else text

    with serving(tmp_path, LAGUNA) as engine, scripted(lambda path, body: relayed(engine, path, body, slips)) as url:
        (result,) = run(url, suite_with(LAGUNA.subject, {"exact": "block"}))
    assert (result.blocks, left) == (blocks, [])
