"""Tests shell quoting: a service's flags and variables reach `vllm` as written, through the launch script and bash."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from gaudi_fleet.errors import InputError
from gaudi_fleet.render.launch import launch_script
from gaudi_fleet.spec import load_fleet
from gaudi_fleet.spec.model import Variable
from support.simulated import launch

AWKWARD = ["$", "%", '"', "'", "\\", " ", "\n", "\r", "\t", "`", "$(id)", "${HOME}", "*", "~", "#", ";", "!", "{{", "é"]
texts = st.lists(st.sampled_from(AWKWARD) | st.characters(), max_size=8).map("".join)
seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
RECIPE = {"model": {"model_id": "org/model"}, "gaudi": {"cards": {"total": 1}, "serve_args": [], "required_fixes": []}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("container")
    report = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    for name, script in {"vllm": f"#!{sys.executable} -S\n{report}", "mkdir": "#!/bin/sh"}.items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)

    def run(launch):
        (folder / "launch.sh").write_bytes(launch_script(launch, "image").encode())
        env = {"PATH": f"{folder}:{os.defpath}", "GAUDI_FLEET_PORT": "20000", "PYTHONUTF8": "1"}
        return subprocess.run(["bash", folder / "launch.sh"], env=env, capture_output=True, text=True)

    return run


@settings(seeded, max_examples=80)
@given(value=texts, argument=texts, name=texts)
@example(value="".join(AWKWARD), argument="".join(AWKWARD), name="".join(AWKWARD))
def test_values_reach_the_engine_as_written_or_are_refused_by_name(run, tmp_path, value, argument, name):
    service = {"recipe": "./recipe.yaml", "image": "v0.26.0", "replicas": 1, "port": 8001}
    service |= {"env": {"VALUE": value}, "args": ["--chat-template", f"x{argument}"], "served_names": [f"x{name}"]}
    fleet = {"name": "prod", "images": {"v0.26.0": f"example.com/vllm@sha256:{'0' * 64}"}, "services": {"a": service}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    (tmp_path / "prod.yaml").write_text(yaml.safe_dump(fleet))
    if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value + argument + name):
        with pytest.raises(InputError, match=r"services\.a\.(env|args|served_names)"):
            load_fleet(tmp_path / "prod.yaml")
        return
    argv, env = json.loads(run(load_fleet(tmp_path / "prod.yaml").services["a"].launch).stdout)
    assert env["VALUE"] == value
    assert argv[4:9] == ["--chat-template", f"x{argument}", "--served-model-name", "org/model", f"x{name}"]


@settings(seeded, max_examples=40)
@given(texts.filter(lambda text: "\0" not in text and text.encode(errors="replace").decode() == text))
def test_a_recipes_variable_is_expanded_once_and_stays_one_argument(run, text):
    argv, _ = json.loads(run(launch(env={"DIR": text}, args=((text, Variable("DIR"), "/x"), ()))).stdout)
    assert argv[4:6] == [f"{text}{text}/x", ""]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"setup": ("true", "false", "echo never")}, "this step failed with status 1: false"),
        ({"args": ((Variable("NOWHERE"),),)}, "NOWHERE"),
        ({"driver_args": ("--profile", "v0.26.0")}, "python3"),
    ],
)
def test_a_failed_step_stops_the_launch(run, change, error):
    done = run(launch(**change))
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert error in done.stderr
