"""Tests that `gaudi-fleet check` stays quick when a fleet file names many unknown hosts or groups.

The tests count its work, since timing it would be flaky.
"""

import difflib
from dataclasses import replace

import pytest

from gaudi_fleet.errors import InputError
from gaudi_fleet.plan.inventory_checks import check_inventory
from gaudi_fleet.plan.observed import Topology
from support.simulated import fleet_of, service

HOSTS = tuple(f"gaudi{number:03}" for number in range(200))
TOPOLOGY = Topology(HOSTS, (), HOSTS[:1], {host: host for host in HOSTS}, {f"rack-{host}": (host,) for host in HOSTS})


@pytest.mark.parametrize(
    ("hosts_of", "names"),
    [(lambda n: tuple(f"gaudy{n}{each:02}" for each in range(10)), 2000), (lambda n: f"rack-gaudy{n}", 200)],
    ids=["hosts", "groups"],
)
def test_every_unknown_name_is_reported_and_only_a_few_are_searched_for(monkeypatch, hosts_of, names):
    searches = []
    monkeypatch.setattr(difflib, "get_close_matches", lambda word, known, n: searches.append(word) or [*known][:1])
    one = service("a", 1)
    fleet = fleet_of(*(replace(one, name=f"s{n}", hosts=hosts_of(n)) for n in range(200)))
    with pytest.raises(InputError) as caught:
        check_inventory(fleet, TOPOLOGY)
    problems = caught.value.problems
    assert len(problems) == names
    assert problems[0].next_step.startswith("did you mean")
    assert problems[-1].next_step == "add it there"
    assert len(searches) <= 20
