"""Tests that the `docker run` commands of vLLM engines on one host give them `VLLM_PORT` values that are far apart."""

import re
from dataclasses import replace

from gaudi_fleet.agent.host import containers
from support.ops_fleet import fleet_of, gaudi, release, replica
from support.spec_project import in_project  # noqa: F401


def test_neighbours_search_for_internal_ports_far_apart():
    fleet = fleet_of()
    neighbours = (replace(replica(fleet, 1), slot=slot) for slot in (0, 1))
    commands = [
        " ".join(containers.engine_command(each, release(fleet), gaudi().cards.cards[:4])) for each in neighbours
    ]
    one, other = (int(re.search(r"VLLM_PORT=(\d+)", command)[1]) for command in commands)
    assert other - one >= 100
