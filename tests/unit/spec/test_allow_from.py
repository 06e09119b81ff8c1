"""Tests that `allow_from`, the firewall's allow list, refuses an entry that is no host name, address or network."""

import pytest

from support.spec_project import fleet_text, in_project, problems  # noqa: F401


@pytest.mark.parametrize(
    "entry", ["10.0.0.300", "10.1", "10.0.0.0/33", "10.0.0.5/24", "lb1/24", "lb1:80", "a b", "a;b"]
)
def test_an_entry_that_is_no_name_address_or_network_is_refused_with_its_line(entry):
    (only,) = problems(fleet_text() + f'allow_from: ["{entry}"]')
    assert only.startswith("inventory/prod.yaml:9: allow_from: ")
