"""Tests `gaudi-fleet reference`, which records a trusted server's logprobs in a file to detect numerical drift.

It also tests the two ways to use that file: in `gaudi-fleet qualify` and in a fleet file.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from gaudi_fleet.agent.model.probes import Mode
from gaudi_fleet.errors import InputError
from gaudi_fleet.qualify.url import candidate_at
from support.cli import gaudi_fleet
from support.spec_project import fleet_text, in_project, load, tiny, write  # noqa: F401
from support.standin import GEMMA, LAGUNA, free_port, serving

RECIPE = GEMMA.subject.model


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("engine"), GEMMA, "--max-model-len", "2048") as engine:
        yield engine


@pytest.fixture(scope="module")
def recorded(engine, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "gemma.json"
    done = gaudi_fleet("reference", "--url", f"{engine.url}/v1", "--recipe", RECIPE, "--out", out, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["noise"]["tokens"] == 960
    return out


def probe(engine, file, recipe=RECIPE):
    return gaudi_fleet("probe", "--url", engine.url, "--recipe", recipe, "--reference", file, "--only", "drift")


@pytest.mark.full
def test_a_recorded_file_tells_a_drifted_server_from_a_healthy_one(engine, recorded):
    engine.set_faults("drift")
    drifted = probe(engine, recorded)
    engine.set_faults()
    assert (drifted.returncode, probe(engine, recorded).returncode) == (1, 0)
    assert f"the tokens of {recorded}" in drifted.stdout


@pytest.mark.full
def test_qualify_compares_a_server_with_the_reference_that_its_recipe_names(engine, recorded):
    tiny(model=RECIPE, path=Path("recipe.yaml"), fleet={"probes": {"drift": {"reference": str(recorded)}}})
    candidate = candidate_at(engine.url, "./recipe.yaml", None, None)
    (result,) = candidate.probe(replace(candidate.suite, choices=(candidate.suite.running("drift"),)))
    assert "gemma.json" in result.measured


@pytest.mark.full
def test_a_file_of_another_tokenizer_is_refused_by_name(engine, recorded, tmp_path):
    (tmp_path / "other.json").write_text(json.dumps(json.loads(recorded.read_text()) | {"tokenizer": [1, 2]}))
    done = probe(engine, tmp_path / "other.json")
    assert done.returncode == 2
    assert "other.json: was recorded with another tokenizer" in done.stderr


@pytest.mark.full
def test_a_file_of_another_model_is_refused_by_name(engine, recorded):
    done = probe(engine, recorded, LAGUNA.subject.model)
    assert done.returncode == 2
    assert f"gemma.json is a reference of {RECIPE}, not of {LAGUNA.subject.model}" in done.stderr


@pytest.mark.full
def test_nothing_is_overwritten_and_nothing_is_written_of_a_server_that_fails(engine, recorded, tmp_path):
    def record(url, out):
        done = gaudi_fleet("reference", "--url", url, "--recipe", RECIPE, "--out", out)
        return done.returncode, done.stderr

    assert record(engine.url, recorded) == (2, f"{recorded}: exists; choose another --out\n")
    status, said = record(f"http://127.0.0.1:{free_port()}", tmp_path / "new.json")
    assert (status, "no connection" in said) == (1, True)
    engine.set_faults("drift-in-decoding")
    status, said = record(engine.url, tmp_path / "new.json")
    engine.set_faults()
    assert (status, "wanted a margin under" in said, list(tmp_path.iterdir())) == (1, True, [])


def service(**keys):
    return load(fleet_text(RECIPE, *(f"{key}: {json.dumps(value)}" for key, value in keys.items()))).services["llm"]


def test_a_fleet_file_pins_the_numbers_of_a_file_and_keeps_its_path_from_the_hosts(recorded):
    write("trusted.json", recorded.read_text())
    write("pretty.json", "\ufeff" + json.dumps(json.loads(recorded.read_text()), indent=2).replace("\n", "\r\n"))
    one, other = (service(probes={"drift": {"mode": "block", "reference": f}}) for f in ("trusted.json", "pretty.json"))
    assert one.reference.path == Path("trusted.json").absolute()
    assert one.reference.digest == other.reference.digest
    assert one.probes.running("drift").settings == {}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: None, "cannot be read: No such file"),
        (lambda data: json.dumps(data)[:500], "is not a reference, or is damaged"),
        (lambda data: "[]", "is not a reference, or is damaged"),
        (lambda data: json.dumps(data | {"format": 2}), "has format 2"),
        (lambda data: json.dumps(data | {"model": "a/b"}), "is a reference of a/b, not of"),
        (lambda data: json.dumps(data | {"passages": []}), "its passages are incomplete"),
        (lambda data: json.dumps(data | {"passages": [data["passages"][0] | {"logprobs": []}]}), "incomplete"),
    ],
)
def test_a_fleet_file_that_names_a_wrong_file_is_refused_at_its_line(recorded, change, words):
    if text := change(json.loads(recorded.read_text())):
        write("wrong.json", text)
    with pytest.raises(
        InputError, match=rf"^inventory/prod.yaml:\d+: .*probes.drift.reference: .*wrong.json .*{words}"
    ):
        service(probes={"drift": {"mode": "block", "reference": "wrong.json"}})


def test_the_probe_is_off_where_prompt_logprobs_may_kill_or_is_refused_unless_it_is_named():
    unfixed, sharing = {"fixes": {"skip": ["prompt-logprobs"]}}, {"args": ["--kv-sharing-fast-prefill"]}
    assert service(**unfixed).probes.running("drift") is None
    assert service(**sharing).probes.running("drift") is None
    assert service(**unfixed, probes={"drift": "block"}).probes.running("drift").mode is Mode.BLOCK
    with pytest.raises(InputError, match="vLLM refuses with --kv-sharing-fast-prefill"):
        service(**sharing, probes={"drift": "block"})


def test_a_probe_of_the_operators_own_that_is_called_drift_still_runs():
    suite = service(probes={"drift": {"question": "Who?", "answer": "Me"}}).probes
    assert suite.running("own-drift").settings == {"question": "Who?", "answer": "Me"}
