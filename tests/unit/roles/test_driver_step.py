"""Tests that a deploy reports a Gaudi driver installation that fails while the connection to the host is lost."""

from unittest.mock import MagicMock

import pytest

from gaudi_fleet.agent.host import provision
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.rpc import job_runner
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.remote.link import Lost
from gaudi_fleet.roles.steps import driver as driver_step
from support.provision_fleet import fleet_with
from support.spec_project import in_project  # noqa: F401

PINNED = "provision: {drivers: {gaudi: 1.24.1-482}}"


def test_an_installation_that_fails_while_the_connection_is_lost_is_reported():
    run = MagicMock(fleet=fleet_with(PINNED + "\ntimers: {reboot_timeout: 1s}"))
    answers = {
        provision.boot_id: "the same",
        job_runner.read: {"driver": JobState("driver", done=True, error="no build")},
    }
    link = run.hosts["g1"]
    link.call.side_effect, link.job.side_effect = answers.get, Lost(Problem("g1", "lost contact"))
    run.hosts.each.return_value = {}, {}
    with pytest.raises(FleetError, match="not rebooted"):
        driver_step._change(run, "g1")
    run.fail.assert_called_once_with((Problem("g1", "no build"),), "g1")
    run.hosts.lock_again.assert_called_once()
