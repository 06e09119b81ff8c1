"""Tests shell completion, and the parts of the `gaudi-fleet image` commands that need no Docker."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gaudi_fleet.agent.host.docker_login import stored_credentials
from gaudi_fleet.remote.docker_api import repository_of
from support.spec_project import GEMMA, fleet_text, in_project, write  # noqa: F401

INVENTORY = """\
from gaudi_fleet import use_fleet
use_fleet("prod.yaml")
print("chatter")
gaudi = ["g1.example.com", "g2.example.com"]
balancers = ["lb.example.com"]
"""


def shell(line):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "DOCKER_HOST": f"unix://{Path.cwd()}/none.sock"}
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, env=env, timeout=60)
    assert "Traceback" not in done.stderr
    return done


def offered(typed):
    """Through bash, set up as the manual says."""
    words = f"COMP_WORDS=(gaudi-fleet {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))"
    setup = 'eval "$(_GAUDI_FLEET_COMPLETE=bash_source gaudi-fleet)"'
    return shell(f'{setup}; {words}; _gaudi_fleet_completion gaudi-fleet; echo "${{COMPREPLY[@]}}"').stdout.split()


@pytest.fixture(autouse=True)
def project(in_project):  # noqa: F811
    write("inventory/prod.py", INVENTORY)
    write("inventory/prod.yaml", fleet_text(replicas=2))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("ini", ["init"]),
        ("hold inventory/prod.py ''", ["llm-1", "llm-2", "g1.example.com", "g2.example.com", "lb.example.com"]),
        ("restart inventory/prod.py ''", ["llm", "llm-1", "llm-2", "g1.example.com", "g2.example.com"]),
        ("uninstall inventory/prod.py l", ["lb.example.com"]),
        ("image inspect x --recipe goo", [GEMMA]),
    ],
)
def test_bash_completes(typed, expected):
    assert offered(typed) == expected


def test_broken_fleet_file_completes_nothing():
    write("inventory/prod.yaml", "name: [")
    assert offered("logs inventory/prod.py ''") == []


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("pin example.com/a:b", 1, "--host NAME uses a host's Docker"),
        ("pin 'https://example.com/a b'", 2, "is not the name of an image"),
        ("pin example.com/Team/vllm:1", 2, "must be in lower case"),
        ("inspect v0.26.0", 2, "give --inventory for a label"),
        ("inspect v0.26.0 --host g3.example.com", 2, "did you mean g"),
    ],
)
def test_image_commands_say_what_to_do_next(arguments, status, words):
    done = shell(f"gaudi-fleet image {arguments}")
    assert done.returncode == status
    assert words in done.stderr


@pytest.mark.parametrize(
    ("ref", "repository"),
    [("a:b", "a"), ("example.com:5000/a/b", "example.com:5000/a/b"), ("example.com:5/a:b@sha256:1", "example.com:5/a")],
)
def test_tag_is_told_from_a_registrys_port(ref, repository):
    assert repository_of(ref) == repository


@pytest.mark.parametrize(
    ("config", "credentials"),
    [('{"auths": {"example.com": {"auth": "YTpiOmM="}}}', {"username": "a", "password": "b:c"}), ("[]", {}), ("", {})],
)
def test_docker_login_is_used_and_a_damaged_one_is_none(config, credentials, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(write("docker/config.json", config).parent))
    assert stored_credentials("example.com") == credentials
