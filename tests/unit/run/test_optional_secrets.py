"""Tests that a first plan can be made without the API keys, the TLS certificate or the token that a deploy needs."""

from unittest.mock import MagicMock

from gaudi_fleet.agent.model.protection import KeyFingerprint
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.render.protection import protections
from gaudi_fleet.run import planning
from gaudi_fleet.run.state import Run, RunKind
from support.provision_fleet import fleet_with, observe
from support.spec_project import in_project  # noqa: F401

SECRETS = """
weights: {token: {file: token}}
tls: {certificate: llm.pem}
keys: {search: {secret: {file: search}}, batch: {secret: {file: batch}}}
"""


def test_a_first_plan_needs_no_key_certificate_or_token():
    fleet = fleet_with(SECRETS)
    observed = observe(fleet)
    hosts = MagicMock(fleet=fleet, topology=observed.topology)
    hosts["g1"].call.side_effect = FleetError(Problem("g1", "the hub wants a token"))
    run = Run(hosts, MagicMock(), RunKind.PLAN)
    run.update(observed)
    planning.make_plan(run)
    assert len(run.proposal.plan.steps) == 4
    assert ("keys", "added search, batch") in run.proposal.plan.services[0].access
    assert protections(fleet, run.secrets.credentials)["llm"].keys == (
        KeyFingerprint("", "search"),
        KeyFingerprint("", "batch"),
    )
    said = "\n".join(planning.not_compared(run))
    assert all(name in said for name in ("token", "llm.pem", "search", "batch", "the weights of llm"))
