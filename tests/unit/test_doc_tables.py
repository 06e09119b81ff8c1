"""Tests that the manual explains every host check, replica phase and alert, and that its guarantees have tests."""

import re
from pathlib import Path

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.plan.checks import CHECKS
from gaudi_fleet.report import prometheus
from lab.guarantees import GUARANTEES
from support import REPOSITORY
from support.ops_fleet import fleet_of, observe
from support.spec_project import in_project  # noqa: F401

DOCS = REPOSITORY / "docs"


def first_column(page, heading):
    table = (DOCS / page).read_text().partition(f"| {heading} |")[2].partition("\n\n")[0]
    return {name for row in table.splitlines()[2:] for name in re.findall("`(.+?)`", row.split("|")[1])}


def test_every_check_and_phase_is_explained():
    assert first_column("operations.md", "Check") == {
        "ssh",
        "stale-config",
        "deploy",
        *(check.name for check in CHECKS),
    }
    assert first_column("operations.md", "Phase") == {phase.value for phase in Phase}


def test_every_alert_is_explained():
    rules = prometheus.files(fleet_of(), observe(), Path())[prometheus.RULES]
    with_two_balancers = {"GaudiBalancersDisagree"}
    assert first_column("monitoring.md", "Alert") == {*re.findall(r"alert: (\w+)", rules), *with_two_balancers}


def test_every_guarantee_has_lab_tests_that_exist():
    table = (REPOSITORY / "docs/architecture.md").read_text().split("## Guarantees")[1].split("\n## ")[0]
    assert list(GUARANTEES) == re.findall(r"^\| (.+?) \|", table, re.MULTILINE)[2:]
    for tests in GUARANTEES.values():
        assert tests
        for file, name in (test.split("::") for test in tests):
            assert f"def {name}(" in (REPOSITORY / "tests/lab" / file).read_text()
