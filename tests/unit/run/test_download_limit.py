"""Tests that no more hosts download images or weights at once than the setting `downloads.parallel` allows."""

from unittest.mock import MagicMock

import gevent
import pytest

from gaudi_fleet.plan.checks import image as image_check
from gaudi_fleet.roles.steps.image import pull_images
from gaudi_fleet.roles.steps.weights import fetch_weights
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.state import Run, RunKind
from support.ops_fleet import fleet_of, gaudi, observe
from support.spec_project import in_project  # noqa: F401


@pytest.mark.parametrize(("step", "work"), [(pull_images, "images"), (fetch_weights, "weights")])
def test_no_more_hosts_download_at_once_than_the_fleet_file_allows(monkeypatch, step, work):
    monkeypatch.setattr(image_check, "target_faults", lambda *_: [])
    monkeypatch.setattr("gaudi_fleet.roles.steps.weights.check_host_storage", lambda *_: None)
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
