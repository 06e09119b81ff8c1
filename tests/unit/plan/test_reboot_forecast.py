"""Tests that a deploy plan's forecast of the fewest replicas serving counts the reboots for a Gaudi driver change.

The plan prints that forecast as "never fewer than N serving".
"""

import pytest

from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.proposal import propose
from gaudi_fleet.render.haproxy import Credentials
from gaudi_fleet.report import plan
from support.provision_fleet import REVISIONS, fleet_with, observe
from support.spec_project import in_project  # noqa: F401


@pytest.mark.parametrize(
    ("placement", "budget", "reboot", "lowest"),
    [
        (["g1", "g2", "g3", "g4"], 1, "gaudi", 3),
        (["g1", "g2", "g3", "g4"], 2, "gaudi", 2),
        (["g1", "g2", "g3", "g4"], 2, "g1", 3),
        (["g1", "g1", "g2", "g2"], 2, "g1", 2),
        (["g1", "g1", "g2", "g2"], 2, "g3", 4),
    ],
)
def test_reboots_lower_the_lowest_number(placement, budget, reboot, lowest):
    fleet = fleet_with("provision: {drivers: {gaudi: 1.24.1-482}}", f"max_unavailable: {budget}")
    given = {"revisions": REVISIONS, "credentials": Credentials(), "agent": "agent.pyz", "describers": ()}
    proposal = propose(fleet, observe(fleet, placement), Consent(reboot=frozenset({reboot})), **given)
    assert plan.as_json(proposal)["services"]["llm"]["lowest_serving"] == lowest
    assert (f"never fewer than {lowest} serving" in next(plan.lines(proposal))) == (lowest < 4)
