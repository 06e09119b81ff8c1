"""Tests the token rates and latencies that `gaudi-fleet top` shows, and its advice to add or remove replicas."""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.activity import Activity, HostActivity, Latency, ReplicaActivity
from gaudi_fleet.agent.model.cards import SmiRow
from gaudi_fleet.agent.model.replica import Phase, Status
from gaudi_fleet.cli import top_view
from gaudi_fleet.report.top import Figures, Snapshot, fleet_top
from support.ops_fleet import fleet_of, replica
from support.spec_project import in_project  # noqa: F401

CARDS = tuple(SmiRow(module=n, used_mib=1024, total_mib=98304, celsius=40 + n) for n in range(8))


def llm(number):
    return replica(fleet_of("args: [--max-num-seqs, 10]"), number)


def snapshot(at, *activities, start="first", away=()):
    """Each activity is that of one replica, on a host of its own."""
    hosts = {
        f"g{n}": HostActivity((ReplicaActivity(Status(llm(n), Phase.SERVING), start, each),), CARDS)
        for n, each in enumerate(activities, 1)
    }
    return Snapshot(at, hosts, dict.fromkeys(away, "cannot be reached"))


def report_of(*history):
    return fleet_top("prod", history, {"g3": [llm(3)]}, recent_seconds=15)


def test_rates_and_means_are_of_the_recent_readings_and_a_service_adds_up_its_replicas():
    before = Activity(100, 0, 0, 0, output_tokens=5000, first_token=Latency(90, 30))
    one = Activity(110, 3, 1, 0.5, output_tokens=6000, first_token=Latency(91, 34), each_token=Latency(20, 1000))
    other = Activity(105, 1, 0, 0.1, output_tokens=5100, first_token=Latency(93, 31))
    long_ago = Activity(0, 0, 0, 0)
    history = snapshot(0, long_ago, long_ago), snapshot(100, before, before), snapshot(110, one, other)
    (service,) = report_of(*history).services
    assert service.replicas[0].figures == Figures(3, 1, 100, 0, 0.25, 0.02, None, 0, 0.5, 4096, 4 * 98304, 43)
    assert service.figures == Figures(4, 1, 120, 0, 0.8, 0.02, None, 0, 0.3, 8192, 8 * 98304, 43)


def test_an_engine_that_has_restarted_shows_no_rate_from_before():
    history = snapshot(0, Activity(0, 0, 0, 0, 9000)), snapshot(2, Activity(2, 0, 0, 0, 10), start="second")
    assert report_of(*history).services[0].figures.output_tokens_per_second is None


def test_a_host_that_is_away_keeps_its_rows_and_stops_the_advice():
    idle = Activity(0, 0, 0, 0)
    report = report_of(snapshot(0, idle, idle), snapshot(2, idle, idle, away=["g3"]))
    cells = [cells for cells, _ in top_view.rows(report)]
    assert (cells[0][:3], cells[-1]) == (("llm", "-", "2/3"), ("  llm-3", "g3", "unreachable", *"-" * 7))
    assert [line for line, _ in top_view.notes(report)] == ["g3: cannot be reached"]
    assert report_of(snapshot(0, idle, idle), snapshot(2, idle, idle, None)).services[0].advice is None


IDLE, BUSY = Activity(0, 0, 0, 0), Activity(0, 6, 0, 0.3)
QUEUED, CACHE_FULL = Activity(0, 10, 5, 0.3), Activity(0, 2, 0, 0.97)


@pytest.mark.parametrize(
    ("readings", "said"),
    [
        (
            [IDLE] * 4,
            "llm could do with fewer replicas, as few as 1: nothing waited, and peak load was 0% of capacity in 6s",
        ),
        ([Activity(0, 3, 0, 0.1)] * 4, "could do with fewer replicas, as few as 2"),
        ([BUSY] * 4, ""),
        ([IDLE, BUSY, IDLE, IDLE], ""),
        ([IDLE, QUEUED, IDLE, IDLE], ""),
        ([Activity(0, 1, 1, 0.1)] * 4, ""),
        ([CACHE_FULL] * 4, ""),
        ([QUEUED] * 4, "llm needs more replicas, about 6: requests wait, and the replicas are full"),
        ([replace(CACHE_FULL, waiting=2)] * 4, "about 8: requests wait"),
        ([CACHE_FULL, replace(CACHE_FULL, preemptions=3)], "about 4: the KV cache is full, and requests are preempted"),
        ([Activity(0, 1, 1, 0.1), Activity(0, 1, 1, 0.1, queue=Latency(60, 5))], "about 4: requests wait 12 s"),
    ],
)
def test_the_advice_for_three_replicas(readings, said):
    report = report_of(*(snapshot(2 * n, *[replace(each, at=2 * n)] * 3) for n, each in enumerate(readings)))
    notes = "".join(line for line, _ in top_view.notes(report))
    assert said in notes if said else not notes
