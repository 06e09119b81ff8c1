"""Tests the commands `gaudi-fleet init`, `recipe` and `schema`, and that the YAML examples in the docs load."""

import json
import re
import shlex
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from gaudi_fleet.cli.main import main
from gaudi_fleet.spec import load_fleet
from gaudi_fleet.spec.schema import schema
from support import REPOSITORY
from support.spec_project import (
    GEMMA,
    LAGUNA,
    REF,
    TINY,
    fleet_text,
    in_project,
    load,
    service,
    their_pack,
    tiny,
    write,
)

__all__ = ["in_project"]


@pytest.fixture
def run(monkeypatch, capsys):
    def gaudi_fleet(line, status=0):
        monkeypatch.setattr(sys, "argv", ["gaudi-fleet", *shlex.split(line)])
        with pytest.raises(SystemExit) as caught:
            main()
        out, err = capsys.readouterr()
        assert caught.value.code == status, err
        return err if status else out

    return gaudi_fleet


def examples(page):
    return re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def test_a_new_project_loads_once_its_digest_is_filled_in(run):
    run("init new")
    assert Path("new/deploy.py").read_bytes() == (REPOSITORY / "templates/project/deploy.py").read_bytes()
    text = Path("new/inventory/prod.yaml").read_text().replace("DIGEST", "0" * 64)
    assert list(load(text).services) == ["gemma"]
    assert load(text).ports == {8000: None}
    write("certs/llm.pem", "x")
    uncommented = load(re.sub(r"# (\w+: [\[{])", r"\1", text))
    assert all((uncommented.services["gemma"].api_keys, uncommented.keys, uncommented.endpoint.aliases))


def test_init_overwrites_nothing_and_writes_no_half(run):
    write("inventory/prod.yaml", "mine")
    assert run("init .", 2).startswith("inventory/prod.yaml: exists")
    assert Path("inventory/prod.yaml").read_text() == "mine"
    assert not Path("deploy.py").exists()
    assert "cannot be written" in run("init inventory/prod.yaml/below", 2)


def test_the_example_inventory_loads():
    assert list(load_fleet(REPOSITORY / "inventory/prod.yaml").services) == ["gemma", "laguna"]


def test_recipe_list_shows_the_users_and_ours_and_survives_a_broken_one(run):
    tiny()
    write("recipes/acme/broken/recipe.yaml", "[")
    rows = json.loads(run("recipe list --json"))["recipes"]
    assert [(row["id"], row["cards"], row["shipped"], row["readable"]) for row in rows] == [
        ("acme/broken", None, False, False),
        (TINY, 1, False, True),
        (GEMMA, 4, True, True),
        (LAGUNA, 4, True, True),
    ]
    assert "has errors: gaudi-fleet recipe check acme/broken" in run("recipe list")


def test_recipe_list_says_of_each_recipe_in_a_checkout_whether_it_can_be_deployed(run):
    their_pack("theirs")
    kinds = {
        "lacking": {"required_fixes": ["theirs"]},
        "plain": {"image": {"vllm_gaudi": "v0.26.0"}},
        "ported": {"image": {"vllm_gaudi": "releases/v0.30.0"}, "port": "p", "serve_model": "/models/a"},
    }
    for name, gaudi in kinds.items():
        tiny(path=f"cookbook/recipes/a/{name}/recipe.yaml", **gaudi)
    _, lacking, why, plain, ported = (
        " ".join(line.split()) for line in run("recipe list --from cookbook").splitlines()
    )
    assert (lacking, plain) == ("a/lacking 1 any no", "a/plain 1 v0.26.0 yes")
    assert "needs theirs, which the builtin pack lacks; give --pack PATH" in why
    assert ported == "a/ported 1 v0.30.0 + port p yes, with an image of its port and weights that you prepare"
    rows = json.loads(run("recipe list --from cookbook/recipes --pack cookbook --json"))["recipes"]
    assert [(row["deployable"], row["port"], row["prepared_weights"]) for row in rows] == [
        *[(True, None, None)] * 2,
        (True, "p", "/models/a"),
    ]
    assert run("recipe list --from absent", 2).startswith("--from: there is no folder absent")


def test_the_examples_of_a_cookbook_checkout_load():
    their_pack("theirs")
    Path("cookbook").rename("gaudi-cookbook")
    tiny(path="gaudi-cookbook/recipes/Qwen/Qwen3-Coder-Next/recipe.yaml")
    tiny(path="gaudi-cookbook/recipes/amd/GLM-5.2-MXFP4/recipe.yaml", port="glm-5-mxfp4", serve_model="/models/glm")
    fleets = [load(text.replace("DIGEST", "0" * 64)) for text in examples("cookbook.md")]
    assert [each.launch.prepared for fleet in fleets for each in fleet.services.values()] == [None, "/models/glm"]


def test_recipe_check_and_show_take_a_pack(run):
    their_pack("theirs")
    tiny(path=f"cookbook/recipes/{TINY}/recipe.yaml", required_fixes=["theirs"])
    assert "no problems" in run(f"recipe check {TINY} --from cookbook --pack cookbook")
    for pack, fixes in (("cookbook", ["theirs"]), ("none", [])):
        assert json.loads(run(f"recipe show cookbook/recipes/{TINY} --pack {pack} --json"))["fixes"] == fixes
    assert run(f"recipe check {GEMMA} --pack absent", 2).startswith("--pack: there is no absent/fixes/apply_all.py")


def test_recipe_show_keeps_every_argument_round_a_relative_path(run):
    write(f"recipes/{TINY}/a.jinja", "")
    tiny(serve_args=["--chat-template=a.jinja", "--seed", "1"])
    shown = json.loads(run(f"recipe show {TINY} --json"))["args"]
    assert shown == [f"--chat-template=/opt/gaudi-cookbook/recipes/{TINY}/a.jinja", "--seed", "1"]


def test_recipe_show_gives_lagunas_published_launch(run):
    shown = json.loads(run(f"recipe show {LAGUNA} --json"))
    assert (shown["model"], shown["cards"], shown["profile"], shown["missing_fixes"]) == (LAGUNA, 4, "v0.30.0", [])
    assert (len(shown["env"]), shown["env"]["VLLM_EXPONENTIAL_BUCKETING"]) == (25, "False")
    assert shown["args"] == shlex.split(
        "--tensor-parallel-size 4 --dtype bfloat16 --max-model-len 131072 --max-num-seqs 16 --block-size 128 "
        "--max-num-batched-tokens 2048 --enable-chunked-prefill --enable-prefix-caching --enable-prompt-tokens-details "
        "--gpu-memory-utilization 0.90 --trust-remote-code --no-async-scheduling --reasoning-parser poolside_v1 "
        "--tool-call-parser poolside_v1 --enable-auto-tool-choice "
        """--default-chat-template-kwargs '{"enable_thinking": true}'"""
    )


def test_recipe_show_gives_gemmas_published_launch(run):
    shown = run(f"recipe show {GEMMA}").replace("\\\n  ", "").splitlines()
    assert len([line for line in shown if line.startswith("export ")]) == 23
    assert shown[-2].endswith(f'/gemma4-bos-tokenizer/apply.py" {GEMMA} /tmp/gemma4-bos-tokenizer')
    assert shown[-1] == (
        f"vllm serve {GEMMA} --tensor-parallel-size 4 --max-model-len 131072 --max-num-seqs 16 "
        "--gpu-memory-utilization 0.78 --block-size 128 --max-num-batched-tokens 8192 --enable-chunked-prefill "
        "--enable-prompt-tokens-details --enable-auto-tool-choice --tool-call-parser gemma4 "
        """--limit-mm-per-prompt '{"image":64,"video":0}' --trust-remote-code --tokenizer /tmp/gemma4-bos-tokenizer"""
    )


def test_show_serves_a_recipe_whose_fixes_we_lack_and_check_refuses_it(run):
    tiny(required_fixes=["their-fix"], serve_args=["--chat-template", "$COOKBOOK/a.jinja", "--served-model-name", "b"])
    shown = json.loads(run(f"recipe show {TINY} --json"))
    assert shown["missing_fixes"] == ["their-fix"]
    assert shown["args"] == ["--chat-template", "/opt/gaudi-cookbook/a.jinja", "--served-model-name", "b"]
    assert "needs their-fix" in run(f"recipe check {TINY}", 2)


def test_recipe_check_notes_dead_variables_and_refuses_a_wrong_version(run):
    assert "VLLM_GRAPH_PROMPT_RATIO: read by nothing" in run(f"recipe check {GEMMA}")
    assert "use v0.30.0 or later" in run(f"recipe check {LAGUNA} --image-version 0.26.0", 2)
    assert "latest is not a vllm-gaudi version" in run(f"recipe check {LAGUNA} --image-version latest", 2)
    assert run("recipe show laguna", 2) == f"no recipe laguna; did you mean {LAGUNA}?\n"


@pytest.mark.parametrize(
    "text",
    [text for page in ("fleet-file.md", "endpoint.md", "../README.md") for text in examples(page)],
    ids=lambda text: text.split("\n")[0],
)
def test_the_fleet_files_in_the_docs_load_and_fit_the_schema(text):
    write("inventory/certs/llm.pem", "x")
    text = text.replace("DIGEST", "0" * 64)
    assert load(text).services
    jsonschema.validate(yaml.safe_load(text), schema("fleet"))


@pytest.mark.parametrize("text", examples("recipes.md"), ids=lambda text: text.split("\n")[0])
def test_the_recipes_in_the_docs_load_and_fit_the_schema(text):
    write("inventory/example.yaml", text)
    assert service("example.yaml").launch.args
    jsonschema.validate(yaml.safe_load(text), schema("recipe"))


def test_the_docs_name_every_key():
    def keys(definition):
        return {key for each in (definition, *definition["$defs"].values()) for key in each.get("properties", ())}

    for kind, page in (("fleet", "fleet-file.md"), ("recipe", "recipes.md")):
        assert keys(schema(kind)) <= set(re.findall(r"\w+", (REPOSITORY / "docs" / page).read_text()))


def test_the_schemas_accept_our_files_and_refuse_an_unknown_key(run):
    fleet, recipe = (jsonschema.Draft202012Validator(json.loads(run(f"schema {kind}"))) for kind in ("fleet", "recipe"))
    for name in (GEMMA, LAGUNA):
        recipe.validate(yaml.safe_load((REPOSITORY / "recipes" / name / "recipe.yaml").read_text()))
    fleet.validate(yaml.safe_load(fleet_text(GEMMA, "env: {A: 0.90, B: null}") + f"x-ref: {REF}\n"))
    assert not fleet.is_valid(yaml.safe_load(fleet_text(GEMMA, "replica: 1")))
    assert not recipe.is_valid({"model": {"model_id": TINY}})
