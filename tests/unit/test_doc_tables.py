"""Tests that the manual explains every host check, replica phase and alert.

It also tests that two engines on one host start their searches for free internal ports far apart.
"""

import re
from dataclasses import replace
from pathlib import Path

from gaudi_fleet.agent.host import containers
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.plan.checks import CHECKS
from gaudi_fleet.report import prometheus
from support import REPOSITORY
from support.ops_fleet import fleet_of, gaudi, observe, release, replica
from support.spec_project import in_project  # noqa: F401

DOCS = REPOSITORY / "docs"


def first_column(page, heading):
    table = (DOCS / page).read_text().partition(f"| {heading} |")[2].partition("\n\n")[0]
    return {name for row in table.splitlines()[2:] for name in re.findall("`(.+?)`", row.split("|")[1])}


def test_every_check_and_phase_is_explained():
    assert first_column("operations.md", "Check") == {"ssh", "behind", "deploy", *(check.name for check in CHECKS)}
    assert first_column("operations.md", "Phase") == {phase.value for phase in Phase}


def test_every_alert_is_explained():
    rules = prometheus.files(fleet_of(), observe(), Path())[prometheus.RULES]
    with_two_balancers = {"GaudiBalancersDisagree"}
    assert first_column("monitoring.md", "Alert") == {*re.findall(r"alert: (\w+)", rules), *with_two_balancers}


def test_neighbours_search_for_internal_ports_far_apart():
    fleet = fleet_of()
    neighbours = (replace(replica(fleet, 1), slot=slot) for slot in (0, 1))
    commands = [
        " ".join(containers.engine_command(each, release(fleet), gaudi().cards.cards[:4])) for each in neighbours
    ]
    one, other = (int(re.search(r"VLLM_PORT=(\d+)", command)[1]) for command in commands)
    assert other - one >= 100
