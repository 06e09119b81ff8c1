"""Tests which requests a benchmark's concurrency sweep sends, and which figures it computes from the answers."""

import xml.etree.ElementTree as ET
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaudi_fleet.agent.probes.load import Load, LoadRound, Sample, prompts
from gaudi_fleet.bench import context_limit, plot, report
from gaudi_fleet.bench.summary import client_limited, percentile, row_of
from gaudi_fleet.errors import FleetError, InputError
from support.bench_server import FakeServer, sweep, swept


def warm(results):
    return [row for row in results.rows if row.warm]


def test_the_figures_of_a_round():
    samples = (Sample(0, 1, 3, 101, 1000, 0), Sample(0, 2, 6, 101, 1000, 500), Sample(0, last=8, error="HTTP 500"))
    row = row_of(1000, [LoadRound(samples, 8)], warm=True, price=2)
    assert (row.concurrency, row.requests, row.errors, row.error) == (3, 3, 1, "HTTP 500")
    assert (row.ttft_p50, row.ttft_p95, row.ttft_p99) == (1.5, 1.95, 1.99)
    assert (row.prefill_stream, row.prefill_replica, row.cached_tokens) == ((1000 + 250) / 2, 1500 / 2, 250)
    assert (row.decode_stream, row.decode_replica, row.throughput) == ((50 + 25) / 2, 200 / 5, 202 / 8)
    assert row.tokens_per_dollar == 202 / 8 * 1800


def test_what_could_not_be_measured_is_none_and_never_zero():
    assert row_of(128, [LoadRound((Sample(last=1, error="x"),), 1)], warm=True, price=1).throughput is None
    in_one_event = row_of(128, [LoadRound((Sample(0, 1, 1, 50), Sample(0, 2, 2, 50)), 2)], warm=True)
    assert (in_one_event.decode_stream, in_one_event.decode_replica, in_one_event.cached_tokens) == (None, None, None)


def test_percentiles():
    assert [percentile(range(101), percent) for percent in (50, 95, 99)] == [50, 95, 99]
    assert (percentile([7], 99), percentile([], 50)) == (7, None)


@pytest.mark.parametrize(("busy", "lag", "limited"), [(0.5, 0.4, False), (0.9, 0, True), (0.1, 0.6, True)])
def test_a_busy_or_late_client_is_the_limit(busy, lag, limited):
    assert client_limited(LoadRound((), 10, busy, lag)) is limited


@pytest.mark.parametrize("shared", [0, 90])
def test_prompts_have_in_common_only_what_is_asked_for(shared):
    load = Load("smol", 64, 100, 1, 1, shared, seed=7)
    texts = [text.split() for text in (*prompts(load), *prompts(load))]
    assert {len(text) for text in texts} == {100}
    assert [len(set(column)) == 1 for column in zip(*texts, strict=True)].index(False) == shared
    assert len({tuple(text[: shared + 8]) for text in texts}) == 128


def test_the_default_sweep_names_saturation_target_limit_and_cost():
    results = swept(FakeServer(), price=3.6, declared=40_000)
    assert results.complete
    assert [(each.context, each.saturation, each.within_target) for each in results.findings] == [
        (context, 16, 16) for context in (128, 1024, 8192, 32768)
    ]
    assert results.findings[0].tokens_per_dollar == pytest.approx(16 * 128 / 2.64 * 1000, rel=1e-4)
    assert max(row.concurrency for row in results.rows) == 64
    assert all(abs(row.prompt_tokens - row.context) <= 1 for row in results.rows)
    assert 39_600 < results.limit.accepted < 40_000 < results.limit.refused < 40_010
    assert "context 128: saturates at 16 streams (peak 776 tokens/s); up to 16 streams" in next(
        report.conclusions(results)
    )


def test_a_server_that_keeps_up_is_taken_to_1024_and_is_not_called_saturated():
    results = swept(FakeServer(slots=4096), contexts=(128,))
    assert (results.findings[0].saturation, results.findings[0].within_target, results.limit) == (None, 1024, None)


def test_a_plateau_of_the_client_is_not_the_servers():
    results = swept(FakeServer(slots=64, client_gives_out=128), contexts=(128,))
    assert (results.findings[0].saturation, results.findings[0].client_limit) == (None, 128)
    assert "the client was the limit at 128 streams" in next(report.conclusions(results))


def test_a_concurrency_that_is_asked_for_is_always_run():
    results = swept(FakeServer(slots=1), contexts=(128,), concurrency=(1, 64, 256), latency_target=0.01)
    assert [row.concurrency for row in warm(results)] == [1, 64, 256]
    assert results.findings[0].within_target is None


@pytest.mark.parametrize("cold_rounds", [1, 2])
def test_rounds_that_compile_stay_out_of_the_warm_row(cold_rounds):
    cold, hot = swept(FakeServer(cold_rounds=cold_rounds), contexts=(128,), concurrency=(4,)).rows
    assert (cold.warm, cold.requests, cold.ttft_p50) == (False, 4 * cold_rounds, 60.1)
    assert (hot.warm, hot.requests, hot.ttft_p99) == (True, 12, 0.1)


@pytest.mark.parametrize(("truncates", "reason"), [(False, "HTTP 400"), (True, "silently cut")])
def test_a_context_that_is_too_long_ends_the_sweep_and_is_no_error(truncates, reason):
    results = swept(FakeServer(context=5000, truncates=truncates), contexts=(128, 8192, 32768), concurrency=(1,))
    assert [(row.context, row.errors) for row in warm(results)] == [(128, 0)]
    assert reason in results.limit.reason
    assert results.limit.accepted == pytest.approx(5000, rel=0.12 if truncates else 0.01)


@settings(derandomize=True, database=None)
@given(st.integers(200, 1_000_000), st.none() | st.integers(1, 2_000_000))
def test_the_limit_is_found_within_a_percent_whatever_is_declared(real, declared):
    found = context_limit.find(lambda tokens: "no" * (tokens > real), 128, declared)
    assert 0.99 * found.refused <= found.accepted <= real < found.refused


def test_a_true_declaration_costs_two_requests_and_no_limit_is_not_sought_for_ever():
    asked = []
    context_limit.find(lambda tokens: asked.append(tokens) or "no" * (tokens >= 131072), 32768, 131072)
    assert len(asked) == 2
    assert context_limit.find(lambda _: "", 128, None).refused is None


def test_a_server_that_dies_ends_the_sweep_with_its_rows_kept():
    dying = sweep(FakeServer(dies_after=2 + 4 + 4), contexts=(128, 1024))
    with pytest.raises(FleetError, match="a short prompt got no connection"):
        dying.run()
    assert [(row.concurrency, row.errors) for row in dying.results.rows] == [(1, 0), (1, 0), (2, 0), (2, 0), (4, 4)]
    assert not dying.results.complete


def test_a_context_shorter_than_the_template_is_refused():
    with pytest.raises(InputError, match="use 30 or more"):
        swept(FakeServer(), contexts=(16,))


def test_the_plot_is_svg_with_a_line_for_each_context_in_each_panel():
    results = swept(FakeServer(), model='<a & "b">')
    drawing = ET.fromstring(plot.draw(results))
    assert drawing.find("{*}title").text == '<a & "b"> at paper'
    lines = [line.get("points").split() for line in drawing.findall(".//{*}polyline")]
    assert [len(line) for line in lines] == [7] * 12
    points = [tuple(map(float, point.split(","))) for line in lines for point in line]
    assert all(0 <= x <= plot.WIDTH and 0 <= y <= plot.HEIGHT for x, y in points)
    assert ET.fromstring(plot.draw(replace(results, rows=()))).findall(".//{*}polyline") == []
