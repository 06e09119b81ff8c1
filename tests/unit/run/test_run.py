"""What a run shows, and how many hosts it lets download."""

import os
import pty
import select
import sys
from unittest.mock import MagicMock

import gevent
import pytest

from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.plan.checks import image as image_check
from gaudi_fleet.roles.steps.image import pull_images
from gaudi_fleet.roles.steps.weights import fetch_weights
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.state import Run, RunKind
from support.ops_fleet import fleet_of, gaudi, observe
from support.spec_project import in_project  # noqa: F401

DRAINING = JobState("swap-llm-1", phase="draining", detail="3 streams left")


@pytest.mark.parametrize(("step", "work"), [(pull_images, "images"), (fetch_weights, "weights")])
def test_no_more_hosts_download_at_once_than_the_fleet_file_allows(monkeypatch, step, work):
    monkeypatch.setattr(image_check, "target_faults", lambda *_: [])
    names, downloading, at_once = [f"g{number}" for number in range(1, 6)], [], []

    def download(*_):
        downloading.append(None)
        at_once.append(len(downloading))
        gevent.sleep(0.01)
        downloading.pop()
        return MagicMock()

    run = Run(MagicMock(fleet=fleet_of(top="downloads: {parallel: 2}\n")), Display(), RunKind.DEPLOY)
    run.hosts["any"].job.side_effect = download
    run.update(observe(**{name: gaudi() for name in names}))
    run.proposal = MagicMock(**{work: {name: [MagicMock(**{"release.image": "image"})] for name in names}})
    gevent.joinall([gevent.spawn(step.run_on, run, name) for name in names], raise_error=True)
    assert (len(at_once), max(at_once)) == (5, 2)


def test_a_log_gets_one_plain_line_for_a_phase(capsys):
    display = Display()
    with display.live():
        display.job("g1 llm-1", DRAINING)
        display.job("g1 llm-1", DRAINING)
    assert capsys.readouterr().out == "g1 llm-1  draining: 3 streams left\n"


def test_a_terminal_gets_a_line_that_is_drawn_again_with_the_time_in_its_phase(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stdout, open(screen), monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        display, shown = Display(), b""
        with display.live():
            display.job("g1 llm-1", DRAINING)
            while b"g1 llm-1  draining: 3 streams left (" not in shown:
                assert select.select([screen], [], [], 10)[0], shown
                shown += os.read(screen, 4096)
                assert len(shown) < 4096, shown
    assert b"\x1b[2K" in shown  # erases the line
    assert b"\n" not in shown
