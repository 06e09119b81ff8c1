"""Tests reading a host's token-usage files, and that compacting them changes no total."""

import calendar
import json
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaudi_fleet.agent import paths, store
from gaudi_fleet.agent.host import disks, usage
from gaudi_fleet.agent.model.usage import DAY, HOUR, KEPT_FOR, UsageRecord
from gaudi_fleet.report.usage import aligned
from support import STORED

NOW = calendar.timegm((2027, 3, 10, 12, 30, 15))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "USAGE", tmp_path)
    return tmp_path / "llm"


def record(at, key="search", end="\n"):
    journal = paths.USAGE / "llm" / time.strftime("%Y-%m-%dT%H-0a1b2c.jsonl", time.gmtime(at))
    journal.parent.mkdir(exist_ok=True)
    with journal.open("a") as file:
        file.write(json.dumps({"format": 1, "at": at, "key": key, "requests": 1, "output_tokens": 10}) + end)
    return journal


def requests(since=0, until=None):
    return sum(each.requests for each in usage.read(since, until).services["llm"])


def test_counts_that_another_host_hands_over_count_once_and_keep_their_times(tmp_path):
    for age in (5, 2 * HOUR, 3 * DAY, 40 * DAY):
        record(NOW - age)
    usage.sum_up(NOW)
    exported = usage.export()
    usage.discard.function(keep_files=False)
    assert usage.export().services == {}

    record(NOW - 5)
    for _ in range(2):  # The first run may have been cut off before it could discard them.
        usage.adopt.function("g1", exported)
    for _ in range(2):
        assert [requests(since) for since in (0, NOW - 4 * DAY, NOW - 10)] == [5, 4, 2]
        usage.sum_up(NOW)


AGES = st.one_of(*(st.integers(0, limit) for limit in (3 * HOUR, 3 * DAY, 40 * DAY, 400 * DAY)))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(ages=st.lists(AGES, min_size=1, max_size=8), asked=AGES)
def test_every_period_that_can_be_asked_for_is_exact_before_and_after_summing_up(tmp_path_factory, ages, asked):
    paths.USAGE = tmp_path_factory.mktemp("usage")
    edge = aligned(NOW - asked, NOW)
    moments = [edge - 1, edge, *(NOW - age for age in ages)]
    for at in moments:
        record(at)
    right = sum(at >= edge for at in moments), sum(at < edge for at in moments)
    assert (requests(edge), requests(0, edge)) == right
    for clock in (NOW - DAY, NOW, NOW + 300):  # The host's clock may be a little ahead.
        usage.sum_up(clock)
        assert (requests(edge), requests(0, edge)) == right


def test_an_old_day_is_one_row_for_each_key_and_the_oldest_go(folder):
    for minute in range(0, 180, 7):
        record(NOW - 50 * DAY + 60 * minute)
    record(NOW - KEPT_FOR - 2 * DAY)
    usage.sum_up(NOW)
    usage.sum_up(NOW + HOUR)
    (day,) = (json.loads(path.read_text()) for path in folder.iterdir())
    assert ([each["requests"] for each in day["used"]], day["journals"]) == ([26], [])


def test_a_crash_before_a_journal_is_removed_counts_nothing_twice():
    journal = record(NOW - DAY)
    kept = journal.read_text()
    usage.sum_up(NOW)
    journal.write_text(kept)
    assert requests() == 1
    usage.sum_up(NOW)
    assert (requests(), journal.exists()) == (1, False)


@pytest.mark.parametrize("before_glob", [usage.JOURNALS, usage.DAYS])
def test_a_reader_that_meets_the_summing_up_counts_everything_once(monkeypatch, before_glob):
    record(NOW - DAY)
    glob, interruptions = Path.glob, [before_glob]

    def interrupted(self, pattern):
        if pattern in interruptions:
            usage.sum_up(interruptions.clear() or NOW)
        return glob(self, pattern)

    monkeypatch.setattr(Path, "glob", interrupted)
    assert (requests(), interruptions) == (1, [])


def test_a_full_disk_is_named_and_leaves_the_journals_as_they_are(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    record(NOW - DAY)
    monkeypatch.setattr(store, "save", full)
    monkeypatch.setattr(disks, "free_bytes", lambda _: 0)
    usage.sum_up(NOW)
    assert requests() == 1
    assert "is full or read-only" in usage.read(0, None).damage[0]


def test_a_torn_last_line_is_left_out_and_other_damage_is_named(folder):
    journal = record(NOW)
    record(NOW, end="")
    assert (requests(), usage.read(0, None).damage) == (1, ())
    journal.write_bytes(b'\0\0\xff\n[]\n{"at": "x", "key": "k"}\n' + journal.read_bytes())
    waiting = record(NOW - DAY)
    (folder / "2027-03-09.json").write_text("")
    usage.sum_up(NOW)
    first, second = usage.read(0, None).damage
    assert (requests(), waiting.exists()) == (2, True)
    assert first == f"{journal} is damaged: 3 of its lines cannot be read"
    assert "2027-03-09.json is empty" in second


def test_the_stored_samples_are_read_whole(monkeypatch):
    monkeypatch.setattr(paths, "USAGE", STORED / "usage-1")
    assert usage.read(0, None).services == {
        "gemma": (UsageRecord(0, "-", refusals=2), UsageRecord(0, "search", 4, 0, 900, 256, 70))
    }
