"""Tests how a deploy shows each host's progress: as plain lines in a log, and as a redrawn line on a terminal."""

import os
import pty
import select
import sys
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.run import display as display_module
from gaudi_fleet.run.display import Display

DRAINING = JobState("swap-llm-1", phase="draining", detail="3 streams left")
PULLING = JobState("image", phase="pulling", detail="2 of 4 layers", fraction=0.5)


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(display_module, "time", Clock())
    return display_module.time


def test_a_log_gets_one_plain_line_for_a_phase(capsys):
    with Display().progress("g1", "llm-1") as show:
        show(DRAINING)
        show(DRAINING)
    assert capsys.readouterr().out == "g1 llm-1  draining: 3 streams left\n"


def test_a_wait_reads_as_a_sentence(capsys):
    with Display().progress("g1", "llm-1") as show:
        show(JobState("swap-llm-1", "waiting", "for its cards"))
    assert capsys.readouterr().out == "g1 llm-1  waiting for its cards\n"


def test_a_surge_names_the_replica_that_drains(capsys):
    with Display().progress("g1", "llm-3") as show:
        show(JobState("swap-llm-1", "starting", replica="llm-3"))
        show(replace(DRAINING, replica="llm-1"))
    assert capsys.readouterr().out.splitlines() == ["g1 llm-3  starting", "g1 llm-1  draining: 3 streams left"]


def test_a_long_wait_gets_reminders_at_growing_intervals(capsys, clock):
    with Display().progress("g1", "llm-1") as show:
        for clock.now in range(1800):
            show(replace(DRAINING, timeout=1800))
    times = [line.partition("(")[2].partition(",")[0] for line in capsys.readouterr().out.splitlines()]
    assert times == ["", "30s", "1m00s", "2m00s", "4m00s", "8m00s", "13m00s", "18m00s", "23m00s", "28m00s"]


def test_a_log_names_staging_once_and_then_only_the_hosts_that_are_slow(capsys, clock):
    display = Display()
    for number in range(50):
        display.heading("Pull images")
        with display.staging(f"g{number}", "image v1") as show:
            show(PULLING)
            clock.now += 31 if number == 7 else 5
            show(PULLING)
    assert capsys.readouterr().out.splitlines() == [
        "--> Pull images",
        "image v1  pulling",
        "g7 image v1  pulling: 2 of 4 layers (31s)",
    ]


def test_verbose_has_every_host_and_every_probe(capsys):
    display = Display(verbose=True)
    for host in ("g1", "g2"):
        with display.staging(host, "image v1") as show:
            show(PULLING)
    with display.progress("g1", "llm-1") as show:
        for probe in ("health", "exact"):
            show(JobState("swap-llm-1", "probing", probe))
    assert capsys.readouterr().out.splitlines() == [
        "g1 image v1  pulling: 2 of 4 layers",
        "g2 image v1  pulling: 2 of 4 layers",
        "g1 llm-1  probing: health",
        "g1 llm-1  probing: exact",
    ]


@pytest.mark.parametrize(
    ("job", "line"),
    [
        (DRAINING, b"g1 llm-1  draining: 3 streams left ("),
        (PULLING, b"g1 llm-1  pulling [##########----------]  50%: 2 of 4 layers ("),
    ],
)
def test_a_terminal_gets_a_line_that_is_drawn_again_with_the_time_in_its_phase(monkeypatch, job, line):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stdout, open(screen), monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        shown = b""
        with Display().progress("g1", "llm-1") as show:
            show(job)
            while line not in shown:
                assert select.select([screen], [], [], 10)[0], shown
                shown += os.read(screen, 4096)
                assert len(shown) < 4096, shown
    assert b"\x1b[2K" in shown  # This erases the line.
    assert b"\n" not in shown
