"""Tests how a service's `canary` setting in the fleet file is parsed and validated."""

import pytest

from gaudi_fleet.plan.release import release_of
from gaudi_fleet.spec import snapshot
from gaudi_fleet.spec.model import Canary, Service, Weights
from support.spec_project import in_project, refusal, service, tiny  # noqa: F401


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("", None),
        ("{}", Canary(600, None, False)),
        ("{bake: 1h30m, share: 5%, promote: auto}", Canary(5400, 5, False)),
        ("{share: '0.5 %', bake: 90}", Canary(90, 0.5, False)),
        ("{promote: manual}", Canary(0, None, True)),
        ("{promote: manual, bake: 2 min}", Canary(120, None, True)),
    ],
)
def test_it_is_read_restarts_nothing_and_is_kept_in_the_ledger(typed, meant):
    found = service(tiny(), f"canary: {typed}")
    assert found.canary == snapshot.restore(Service, snapshot.take(found)).canary == meant
    assert release_of(found, Weights(), "0" * 40).id == release_of(service(tiny()), Weights(), "0" * 40).id


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        *((f"{{share: {share}}}", "write it like 5%") for share in ("0.05", "5", "0%", "100%", "-5%", "'%'", "0.001%")),
        ("{bake: soon}", "is not a duration"),
        ("{bake: 3d}", "write `promote: manual`"),
        ("{promote: yes}", "use 'auto' or 'manual'"),
        ("{backe: 10m}", "bake"),
        ("true", "must be a mapping"),
    ],
)
def test_a_mistake_is_refused_with_its_line(typed, words):
    found = refusal(tiny(), f"canary: {typed}")
    assert found.startswith("inventory/prod.yaml:9: services.llm.canary")
    assert words in found
