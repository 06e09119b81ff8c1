"""Tests how `gaudi-fleet usage` sums each API key's requests and tokens, writes CSV, and parses --since and --until."""

import calendar
import csv
import io

import pytest

from gaudi_fleet.agent.model.usage import HostUsage, UsageRecord
from gaudi_fleet.errors import InputError
from gaudi_fleet.report.usage import UsageRow, as_csv, fleet_usage, period

NOW = calendar.timegm((2027, 3, 10, 12, 30, 15))


def test_hosts_add_up_and_those_with_missing_counts_are_named():
    found = {
        "g1": HostUsage({"llm": (UsageRecord(0, "search", 2, 0, 30, 10, 5),)}, ()),
        "g2": HostUsage(
            {"llm": (UsageRecord(0, "search", 1, 0, 7, 0, 1), UsageRecord(0, "-", 1))}, ("a file is damaged",)
        ),
        "lb": HostUsage({"llm": (UsageRecord(0, "search", refusals=4),), "-": (UsageRecord(0, "-", refusals=9),)}, ()),
    }
    report = fleet_usage("prod", 0, None, found, {"g3": "cannot be reached"})
    assert report.usage == (
        UsageRow(None, None, 0, 9, 0, 0, 0),
        UsageRow(None, "llm", 1, 0, 0, 0, 0),
        UsageRow("search", "llm", 3, 4, 37, 10, 6),
    )
    assert report.unreadable == ("g2", "g3")


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "'quoted")),
        *((name, name) for name in ('a,"b"\nc', "team@example.com", "é")),
    ],
)
def test_a_name_stays_one_cell_of_text_in_the_csv(name, cell):
    (row,) = csv.DictReader(io.StringIO(as_csv([UsageRow(name, None, 1, 2, 3, 4, 5)]), newline=""))
    assert (row["key"], row["service"], row["output_tokens"]) == (cell, "", "5")


@pytest.mark.parametrize(
    ("typed", "start"),
    [
        ("90s", (2027, 3, 10, 12, 28, 45)),
        ("1h", (2027, 3, 10, 11, 30, 15)),
        ("24h", (2027, 3, 9, 12, 0, 0)),
        (" 1d 12h ", (2027, 3, 9, 0, 0, 0)),
        ("365d", (2026, 3, 10, 0, 0, 0)),
        ("99999d", (1970, 1, 1, 0, 0, 0)),
        ("2027-03-01", (2027, 3, 1, 0, 0, 0)),
        ("2027-03-10T14:10+02:00", (2027, 3, 10, 12, 10, 0)),
        ("2027-03-10 12:00:07 UTC", (2027, 3, 10, 12, 0, 7)),
    ],
)
def test_the_start_is_an_age_or_a_date(typed, start):
    assert period(typed, None, NOW) == (calendar.timegm(start), None)


@pytest.mark.parametrize(
    ("since", "until", "message"),
    [
        *((typed, None, "--since: .* is neither an age nor a date") for typed in ("", "-1h", "soon", "2027-02-30")),
        ("2028-01-01", None, "in the future"),
        ("24h", "2027-02-01", "--until: .* is not after the start"),
    ],
)
def test_a_wrong_period_is_refused(since, until, message):
    with pytest.raises(InputError, match=message):
        period(since, until, NOW)
