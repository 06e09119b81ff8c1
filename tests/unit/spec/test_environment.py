"""Tests that an engine's environment variable is refused if the launch script's shell would not pass it on.

It also tests that a missing file, such as a certificate, stops only the commands that need it.
"""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gaudi_fleet.render.launch import launch_script
from gaudi_fleet.spec.environment import BASH_VARIABLES
from support.spec_project import GEMMA, REF, fleet_text, in_project, load, refusal, service, tiny, write  # noqa: F401


def test_every_variable_that_bash_knows_reaches_the_engine_as_written_or_is_refused():
    known = subprocess.run(["bash", "-c", "cd /; f() { compgen -v; }; true | true; f"], env={}, capture_output=True)
    names = [name for name in known.stdout.decode().split() if not re.fullmatch("|".join(BASH_VARIABLES), name)]
    assert "HOSTNAME" in names
    launch = replace(service().launch, setup=("true | true", "cd /"), driver_args=(), bos_tokenizer=None)
    for name in names:
        script = launch_script(replace(launch, env={name: "010 b"}), REF)
        script = re.sub(r"(?m)^mkdir .*", "", script.partition("exec vllm")[0]) + "exec /usr/bin/env"
        assert f"{name}=010 b\n" in subprocess.run(["bash", "-c", script], env={}, capture_output=True).stdout.decode()


@pytest.mark.parametrize("name", ["UID", "RANDOM", "_", "IFS", "BASH_ENV", "PWD", "SHLVL", "GAUDI_FLEET_PORT"])
def test_a_name_of_the_shells_or_ours_is_refused_with_its_line(name):
    assert refusal(GEMMA, f"env: {{{name}: 1}}").startswith(f"inventory/prod.yaml:9: services.llm.env.{name}: ")


def test_a_recipe_may_not_run_a_command_on_the_host_and_a_service_may():
    recipe = tiny(fleet={"probes": {"smoke": {"command": ["true"]}}})
    assert "fleet.probes.smoke.command: would run as root on the host" in refusal(recipe)
    assert "smoke" in [choice.name for choice in service(GEMMA, "probes: {smoke: {command: [ls]}}").probes.choices]


def test_a_missing_certificate_stops_check_and_not_the_loading_of_the_fleet():
    fleet = load(fleet_text(replicas=1) + "tls: {certificate: absent.pem}\ndownloads: {ca_file: absent.pem}")
    assert [problem.where for problem in fleet.missing_files] == ["inventory/prod.yaml:9", "inventory/prod.yaml:10"]
    hosts = "gaudi = ['g.example.com']\nbalancers = ['lb.example.com']"
    write("inventory/prod.py", f"from gaudi_fleet import use_fleet\nuse_fleet('prod.yaml')\n{hosts}")
    check = [Path(sys.executable).with_name("gaudi-fleet"), "check", "inventory/prod.py"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 2
    assert "tls.certificate: there is no file inventory/absent.pem" in done.stderr
