"""Tests comparing benchmark results: when a difference is noise, and which published figure matches which row."""

import random
import shlex

import pytest

from gaudi_fleet.bench import compare, published
from gaudi_fleet.bench.compare import ComparisonVerdict
from gaudi_fleet.bench.model import Row
from gaudi_fleet.cli.commands.bench import command
from gaudi_fleet.spec.recipes import catalogue
from support.bench_server import FakeServer, swept

GEMMA, LAGUNA = published.PAGES


def verdict(before, after, measure="throughput", limited=False):
    row = Row(128, 1, True, 3, 0, client_limited=limited, by_round={measure: after})
    return compare.difference(row, measure, before).verdict


@pytest.mark.parametrize(
    ("before", "after", "measure", "wanted"),
    [
        ([100, 101, 99], [90, 91, 89], "throughput", ComparisonVerdict.WORSE),
        ([100, 101, 99], [90, 91, 89], "ttft_p95", ComparisonVerdict.BETTER),
        ([100, 120, 80], [90, 110, 70], "throughput", ComparisonVerdict.NOISE),
        ([100, 100, 100], [102, 102, 102], "throughput", ComparisonVerdict.NOISE),
        ([100], [110, 111, 109], "decode_stream", ComparisonVerdict.BETTER),
        ([100], [150], "throughput", ComparisonVerdict.UNKNOWN),
    ],
)
def test_a_difference_counts_only_beyond_the_noise(before, after, measure, wanted):
    assert verdict(before, after, measure) is wanted


def test_a_row_that_the_client_limited_gets_no_verdict():
    assert verdict([100, 100], [50, 50], limited=True) is ComparisonVerdict.CLIENT


def test_equal_servers_differ_about_one_time_in_twenty():
    rng = random.Random(1)
    verdicts = [verdict(*([rng.gauss(100, 10) for _ in range(3)] for _ in range(2))) for _ in range(1000)]
    assert 930 < verdicts.count(ComparisonVerdict.NOISE) < 975


def test_two_runs_are_compared_on_the_warm_shapes_that_both_have():
    before = swept(FakeServer(), contexts=(128,), concurrency=(1, 2))
    after = swept(FakeServer(pace=25), contexts=(128,), concurrency=(2, 4), output_tokens=64)
    comparison = compare.runs(before, after)
    found = {(each.concurrency, each.measure): each for each in comparison.differences}
    assert {streams for streams, _ in found} == {2}
    assert (found[2, "decode_stream"].change, found[2, "decode_stream"].verdict) == (-0.5, ComparisonVerdict.WORSE)
    assert found[2, "ttft_p50"].verdict is ComparisonVerdict.NOISE
    assert comparison.notes == (
        "the runs differ in --output-tokens: 128, then 64",
        "shapes that only one run has are left out: 2",
    )


@pytest.mark.parametrize(("recipe", "left_over"), [(GEMMA, 0), (LAGUNA, 1)])
def test_the_suggested_sweep_meets_the_published_figures(recipe, left_over):
    assert recipe in catalogue([])
    page = published.PAGES[recipe]
    given = command.make_context("bench", shlex.split(page.reproduce)).params
    results = swept(FakeServer(), **{name: value for name, value in given.items() if value})
    assert len(published.compare_with(recipe, results).differences) == len(page.figures) - left_over


def test_a_cached_prompt_is_set_only_beside_the_cached_figure():
    results = swept(FakeServer(), contexts=(1024, 8192), concurrency=(1,), shared_prefix=0.97)
    assert [(each.context, each.before) for each in published.compare_with(LAGUNA, results).differences] == [
        (8192, 0.52)
    ]
