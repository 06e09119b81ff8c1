"""Tests our parsers of hl-smi, kernel logs and Docker errors on output that people published from real Gaudi hosts.

The samples are other people's, so they lie outside this repository, with their sources and their right readings in
SOURCES.md. The agent never reads hl-smi's table, `-L`, `topo`, lspci or lsmod, so those samples have no test.
"""

import pytest

from gaudi_fleet.agent.diagnosis.cause import diagnose
from gaudi_fleet.agent.host import cards, kernel
from gaudi_fleet.agent.model.cards import SmiRow
from gaudi_fleet.agent.model.doctor import Examination, Kernel
from gaudi_fleet.plan.checks import card_count, kernel_log
from gaudi_fleet.plan.checks.check import HostFacts
from gaudi_fleet.spec.versions import gaudi_release
from support import REPOSITORY
from support.ops_fleet import fleet_of, gaudi, observe
from support.spec_project import in_project  # noqa: F401

SAMPLES = REPOSITORY.parent / "shared/data/host-output"
pytestmark = pytest.mark.skipif(
    not SAMPLES.is_dir(), reason="there is no ../shared/data/host-output beside the checkout"
)


def sample(prefix):
    (path,) = SAMPLES.glob(f"{prefix}-*")
    return path.read_text()


def indexes_of_modules_0_to_3(rows):
    return [row.index for row in sorted(rows, key=lambda row: row.module)][:4]


def kernel_faults(prefix):
    examination = Examination(Kernel(log=kernel.driver_log_lines(sample(prefix))))
    return list(kernel_log.check(HostFacts("g1", fleet_of(), observe(), examination=examination)))


def test_rows_in_no_order_keep_their_module_address_and_driver():
    rows = cards.parse_smi(sample("04"))
    assert sorted(row.module for row in rows) == list(range(8))
    assert (rows[1].module, rows[1].address) == (6, "0000:b3:00.0")
    assert {gaudi_release(row.driver) for row in rows} == {"1.17.0"}


def test_values_without_units_are_read_and_absent_columns_are_unknown():
    assert cards.parse_smi(sample("05")) == tuple(
        SmiRow(name="HL-205", used_mib=512, total_mib=32768, celsius=celsius)
        for celsius in (36, 34, 33, 32, 34, 30, 31, 38)
    )


def test_index_is_not_module_id():
    assert indexes_of_modules_0_to_3(cards.parse_smi(sample("06"))) == [4, 7, 0, 2]


def test_values_with_units_are_read():
    rows = cards.parse_smi(sample("no-url/a"))
    assert indexes_of_modules_0_to_3(rows) == [4, 0, 2, 1]
    assert [(row.name, gaudi_release(row.driver), row.used_mib) for row in rows] == [("HL-325L", "1.24.1", 672)] * 8


def test_hl_smi_with_no_driver_is_quoted_and_gives_no_card(monkeypatch, tmp_path):
    program = tmp_path / "hl-smi"
    program.write_text(f"#!/bin/sh\necho '{sample('14')}'\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = cards.survey()
    assert found.smi == ()
    faults = card_count.check(HostFacts("g1", fleet_of(), observe(g1=gaudi(cards=found))))
    assert any("driver is not loaded or no AIPs" in fault.what for fault in faults)


@pytest.mark.parametrize("prefix", ["11", "12"])
def test_healthy_kernel_log_has_no_fault(prefix):
    assert any("loading driver" in line for line in kernel.driver_log_lines(sample(prefix)))
    assert kernel_faults(prefix) == []


def test_cards_that_failed_to_initialise_are_named():
    (fault,) = kernel_faults("13")
    assert "failed to initialise (0000:1a:00.0, 0000:33:00.0, 0000:34:00.0)" in fault.what


def test_ubuntus_own_module_is_recognised():
    (fault,) = kernel_faults("15")
    assert "in place of Intel's" in fault.what


def test_release_is_read_from_the_versions_of_intels_packages():
    assert {gaudi_release(line.split()[1]) for line in sample("16").splitlines()} == {"1.24.0"}


@pytest.mark.parametrize(("prefix", "cause"), [("18", "two containers claim"), ("19", "no habana runtime")])
def test_dockers_errors_have_their_cause(prefix, cause):
    assert cause in diagnose(sample(prefix))
