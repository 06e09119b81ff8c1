"""Tests the daemon that writes and rotates HAProxy's access log, and counts the refused requests in it.

tests/lab/test_usage.py tests the same daemon behind the real HAProxy.
"""

import json

import pytest

from gaudi_fleet.agent import access_log, paths
from gaudi_fleet.agent.host import usage
from gaudi_fleet.agent.model.usage import UsageRecord


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "USAGE", tmp_path / "usage")
    return tmp_path / "log/access.log"


def line(key="search", service="gemma", refusal="-"):
    return json.dumps({"key": key, "service": service, "refusal": refusal}, ensure_ascii=False).encode() + b"\n"


def keys_in(path):
    return [json.loads(line)["key"] for line in path.read_text("ascii").splitlines()]


def test_each_request_is_one_line_of_plain_text_and_only_refusals_are_counted(path):
    hostile = '"}\n{"key": "other\x1b[2J\u2028é'
    noise = [b"Proxy endpoint stopped (cumulated conns: FE: 3, BE: 0).\n", b"[]", b"\xff", line(service="../etc")]
    access_log.AccessLog(path).take([line(), *noise, line(hostile, refusal="rate_limit"), line("-", "-", "no_key")])
    assert keys_in(path) == ["search", hostile, "-"]
    counted = {"gemma": (UsageRecord(0, hostile, refusals=1),), "-": (UsageRecord(0, "-", refusals=1),)}
    assert usage.read(0, None).services == counted


def test_rotation_keeps_the_newest_lines_in_a_bounded_number_of_files(path, monkeypatch):
    monkeypatch.setattr(access_log, "ROTATE_BYTES", 1)
    log = access_log.AccessLog(path)
    for number in range(15):
        log.take([line(str(number))])
    assert [keys_in(each) for each in sorted(path.parent.iterdir())] == [[str(n)] for n in range(14, 4, -1)]


def test_refusals_wait_for_a_disk_that_cannot_be_written_and_the_log_says_so_once(path, capsys):
    log, obstacles = access_log.AccessLog(path), (path.parent, paths.USAGE)
    for obstacle in obstacles:
        obstacle.touch()
    for _ in range(2):
        log.take([line(refusal="queue_full")])
    for obstacle in obstacles:
        obstacle.unlink()
    log.take([line()])
    assert usage.read(0, None).services == {"gemma": (UsageRecord(0, "search", refusals=2),)}
    assert keys_in(path) == ["search"]
    assert capsys.readouterr().out.count("dropping lines") == 1
