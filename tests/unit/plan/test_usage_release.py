"""Tests how the middleware that counts clients' tokens is added to vLLM's launch script and `docker run` command.

A fleet file with neither `endpoint` nor named `keys` must get none of it.
"""

import os
import subprocess
from dataclasses import replace

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.host import containers
from gaudi_fleet.plan.release_diff import changes
from gaudi_fleet.render.launch import cookbook_of, launch_script
from support.ops_fleet import fleet_of, gaudi, release, replica
from support.spec_project import in_project  # noqa: F401

ENDPOINT = "endpoint: {port: 8000}\n"


def docker_run(fleet):
    return " ".join(containers.engine_command(replica(fleet, 1), release(fleet), gaudi().cards.cards[:4]))


def test_a_fleet_with_only_api_keys_keeps_its_release():
    plain, keyed = fleet_of(), fleet_of("api_keys: [{env: KEY}]")
    launch = keyed.services["llm"].launch
    assert release(keyed).id == release(plain).id
    assert "usage" not in (launch_script(launch, "image") + docker_run(keyed) + "".join(cookbook_of(launch))).lower()


def test_the_plan_says_why_the_engines_restart():
    plain, counting = release(fleet_of()), release(fleet_of(top=ENDPOINT))
    assert dict(changes(plain, counting))["usage"].startswith("counted from now on")
    assert dict(changes(replace(counting, counter="older"), counting)).keys() == {"usage"}
    assert f"--volume={paths.USAGE}/llm:{paths.IN_USAGE}" in docker_run(fleet_of(top=ENDPOINT))


@pytest.mark.parametrize("before", ["", "/opt/port"])
def test_vllm_can_import_the_middleware_with_no_fix_pack_and_keeps_the_path_that_it_had(before):
    launch = replace(fleet_of(top=ENDPOINT).services["llm"].launch, files={})
    script = launch_script(launch, "image")
    (line,) = (line for line in script.splitlines() if "PYTHONPATH" in line)
    shell = subprocess.check_output(
        ["bash", "-c", f"{line}; echo $PYTHONPATH"], env=os.environ | {"PYTHONPATH": before}
    )
    *kept, folder = shell.decode().strip().split(":")
    assert kept == before.split()
    assert [f"{paths.IN_COOKBOOK}/{name}" for name in cookbook_of(launch)] == [f"{folder}/gaudi_fleet_usage.py"]
    assert "--middleware gaudi_fleet_usage.Middleware" in script
