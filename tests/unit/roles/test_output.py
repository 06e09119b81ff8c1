"""Tests how much of pyinfra's own output a deploy shows, and how its confirmation prompt acts without a terminal."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from support.spec_project import GEMMA, fleet_text


def add_operation(project):
    project.edit("import roles", "import roles; from pyinfra.operations import server")
    project.edit("roles.image()", 'roles.image(); server.shell(name="Mine", commands=["mine"])')


def test_pyinfra_says_nothing_about_each_host_unless_verbose(project):
    project.deploy()
    assert not re.search(r"^ *\[(g\d|lb)\]|Starting operation|Grand total|Detected changes", project.output, re.M)
    assert project.output.count("--> Roll out\n") == 1
    project.want("v0.26.0")
    project.deploy("-v")
    assert re.search(r"Starting operation: Roll out.*\[g1\] +Success.*Grand total", project.output, re.S)


def test_a_step_that_fails_is_reported_in_our_words_alone(project):
    project.deploy(fails=["g2 image"], status=1)
    assert "g2: image has failed" in project.output
    assert "executed 0 commands" not in project.output


def test_hosts_with_the_same_work_share_a_line_of_the_plan(project):
    project.deploy("--dry")
    assert re.search(r"^g1, g2, g3 +pull v0.30.0", project.output, re.M)


def test_the_users_own_operation_keeps_its_lines_its_errors_and_its_row(project):
    add_operation(project)
    project.deploy(fails=["g2 mine"], status=1)
    assert re.findall(r"Starting operation: (\w+)", project.output) == ["Mine"]
    assert sorted(re.findall(r"\[(\w+)\] +(Success|Error)", project.output)) == [
        ("g1", "Success"),
        ("g2", "Error"),
        ("g3", "Success"),
        ("lb", "Success"),
    ]
    assert re.search(r"--> Results:\n +Operation .*\n +Mine +4 +3 +1 .*\n +Grand total +4 ", project.output)


@pytest.mark.parametrize(("data", "address"), [("", "192.0.2.9"), ('"fleet_address": "192.0.2.50", ', "192.0.2.50")])
def test_a_run_with_nothing_to_do_gives_a_url_without_the_balancers_ssh_alias(project, data, address):
    project.want()
    (project.folder / "ssh_config").write_text("Host lb\n  HostName 192.0.2.9\n")
    inventory = project.folder / "prod.py"
    inventory.write_text(inventory.read_text().replace('["lb"], {', f'["lb"], {{{data}'))
    project.deploy()  # The firewalls learn the balancer's new address.
    project.change_host("lb", balancer=replace(project.surveys["lb"].balancer, ports=(8001,)))
    project.deploy()
    assert "Nothing to do." in project.output
    assert project.output.splitlines()[-1].startswith(f"  curl http://{address}:8001/v1/chat/completions ")


def test_json_still_lists_our_operations(project):
    project.deploy("--json")
    (line,) = [each for each in project.output.splitlines() if each.startswith("{")]
    assert "Roll out" in [each["name"] for each in json.loads(line)["results"]["operations"]]


@pytest.fixture
def pyinfra(tmp_path):
    """Start pyinfra without -y, on a deploy.py that makes the file `changed` on this machine."""
    (tmp_path / "prod.yaml").write_text(fleet_text(GEMMA, image="v0.26.0"))
    (tmp_path / "prod.py").write_text('from gaudi_fleet import use_fleet\nuse_fleet("prod.yaml")\nhere = ["@local"]')
    (tmp_path / "deploy.py").write_text('from pyinfra.operations import server\nserver.shell(["touch changed"])')
    argv = [Path(sys.executable).with_name("pyinfra"), "prod.py", "deploy.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return lambda stdin: subprocess.Popen(argv, cwd=tmp_path, stdin=stdin, text=True, **pipes)


@pytest.mark.parametrize(("answer", "goes_ahead"), [("\n", True), ("y\n", True), ("n\n", False)])
def test_an_answer_can_be_piped_in(pyinfra, tmp_path, answer, goes_ahead):
    process = pyinfra(subprocess.PIPE)
    output, _ = process.communicate(answer, timeout=60)
    assert (process.returncode, (tmp_path / "changed").exists()) == (0, goes_ahead), output
    assert re.search(r"--> Detected changes:.*server.shell.*Hidden side effects.*Press enter", output, re.S)


def test_with_nothing_on_stdin_a_deploy_is_refused_before_it_connects(pyinfra):
    process = pyinfra(subprocess.DEVNULL)
    output, _ = process.communicate(timeout=60)
    assert (process.returncode, "Connecting" in output) == (2, False), output
    assert "add -y" in output.splitlines()[-1]


def test_a_pipe_that_closes_at_the_prompt_is_refused_too(pyinfra, tmp_path):
    process = pyinfra(subprocess.PIPE)
    assert any("skip this step with -y" in line for line in process.stdout)
    output, _ = process.communicate(timeout=60)
    assert (process.returncode, (tmp_path / "changed").exists()) == (2, False), output
    assert "add -y" in output.splitlines()[-1]
