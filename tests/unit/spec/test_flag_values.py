"""Tests the validation of vLLM flag values, of the models that they name, and of the attention bias size they imply."""

import json

import pytest

from gaudi_fleet.agent.paths import IN_MODEL
from gaudi_fleet.spec.model import expand
from gaudi_fleet.spec.preview import preview
from support.flag_cases import REFUSED, REFUSED_LATER, TAKEN
from support.spec_project import GEMMA, TINY, fleet_text, in_project, load, refusal, service, tiny

__all__ = ["in_project"]

VERSIONS = ("v0.26.0", "v0.30.0")
NAMING_A_MODEL = [
    ["--tokenizer", "ID"],
    ["--tokenizer=ID"],
    ["--hf_config_path", "ID"],
    ["--generation-config", "ID"],
    ["--spec-model", "ID"],
    ["--speculative-config", '{"method": "mtp", "model": "ID", "num_speculative_tokens": 1}'],
    ['--speculative-config={"model": "ID"}'],
    ["-sc.model=ID"],
    ["--speculative-config.model", '"ID"'],
]
NAMING_AN_ADAPTER = [
    ["--lora-modules", "a=/here", "b=ID"],
    ["--lora-modules", '{"name": "a", "path": "ID"}'],
    ["--default-mm-loras", '{"audio": "ID"}'],
    ["--default-mm-loras.audio", "ID"],
]


def naming(model, arguments):
    return [each.replace("ID", model) for each in arguments]


def launched(*args, **kwargs):
    return [expand(word, {}) for word in service(*args, **kwargs).launch.args]


def notes(*args, **kwargs):
    return "\n".join(load(fleet_text(*args, **kwargs)).notes)


@pytest.mark.parametrize("arguments", TAKEN, ids=" ".join)
def test_what_vllm_takes_reaches_it_unchanged(arguments):
    for version in VERSIONS:
        assert launched(tiny(serve_args=arguments), image=version) == arguments


@pytest.mark.parametrize(("arguments", "message"), [*REFUSED, *REFUSED_LATER])
def test_what_would_stop_vllm_is_refused(arguments, message):
    for version in VERSIONS:
        assert message in refusal(tiny(serve_args=arguments), image=version)


def test_a_version_without_a_table_may_have_other_fields_but_no_other_kinds():
    assert service(tiny(serve_args=["-cc.new_field", "1"]), image="v0.31.0")
    assert "is not a JSON object" in refusal(tiny(serve_args=["-cc", "3"]), image="v0.31.0")


def test_a_service_can_drop_a_flag_that_is_gone():
    assert launched(tiny(serve_args=["--device", "hpu"]), "drop_args: [--device]") == []


def test_device_with_a_number_still_reaches_vllm_which_reads_it_as_device_ids():
    assert launched(tiny(serve_args=["--device", "0"])) == ["--device", "0"]
    assert launched(tiny(), "args: [--device=0]") == ["--device=0"]


def test_what_vllm_reads_otherwise_than_it_looks_is_noted():
    assert "reads it as short for --download-dir" in notes(tiny(serve_args=["--down", "/x"]))
    assert "vLLM drops this value" in notes(tiny(serve_args=["-cc", '{"mode": 0}', "-cc.backend", "eager"]))


@pytest.mark.parametrize("arguments", NAMING_A_MODEL, ids=" ".join)
def test_the_models_own_id_becomes_its_folder(arguments):
    recipe = tiny(serve_args=naming(TINY, arguments))
    assert launched(recipe) == naming(IN_MODEL, arguments)
    assert f"names {TINY}, the model itself" in notes(recipe)
    assert launched(tiny(serve_args=naming(TINY, arguments), serve_model="/w")) == naming("/w", arguments)


@pytest.mark.parametrize("arguments", [*NAMING_A_MODEL, *NAMING_AN_ADAPTER], ids=" ".join)
def test_another_id_is_refused_by_name(arguments):
    assert "names acme/other, which is not fetched" in refusal(tiny(serve_args=naming("acme/other", arguments)))
    assert launched(tiny(serve_args=naming("/mnt/other", arguments))) == naming("/mnt/other", arguments)


@pytest.mark.parametrize(
    ("recipe", "line"),
    [
        ({}, "env: {HF_HUB_OFFLINE: 0}"),
        ({}, "mounts: ['/srv/hf:/root/.cache/huggingface']"),
        ({"env": {"HF_HOME": "/data/hf"}}, "mounts: ['/srv:/data']"),
        ({"setup": [f"cp -r /baked {TINY}"]}, "revision: main"),
    ],
)
def test_an_id_that_the_engine_can_find_stays_as_it_is(recipe, line):
    assert launched(tiny(serve_args=["--tokenizer", TINY], **recipe), line) == ["--tokenizer", TINY]
    assert f"names {TINY}, which gaudi-fleet does not fetch" in notes(TINY, line)


@pytest.mark.parametrize("config", [{"model": "ngram"}, {"method": "suffix", "model": "x"}, {"model": "mine.Proposer"}])
def test_a_word_that_is_no_model_is_left_alone(config):
    assert notes(tiny(serve_args=["--generation-config", "vllm", "-sc", json.dumps(config)])) == ""


def test_recipe_show_gives_the_folder_and_leaves_the_served_name():
    found = preview(tiny(serve_args=["--served-model-name", TINY, "--tokenizer", TINY]))
    assert [expand(word, {}) for word in found.args] == ["--served-model-name", TINY, "--tokenizer", IN_MODEL]


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        ("--max-model-len 128K --max-num-batched-tokens 8192", "use --max-num-batched-tokens 4096"),
        ("--max-model-len 131000 --max-num-batched-tokens 8192", "2^31"),  # padded to whole blocks
        ("--max-model-len 128K --max-num-batched-tokens 4096", None),
        ("--max-model-len 128K --max-num-batched-tokens 4096 --dtype float32", "use --max-num-batched-tokens 2048"),
        ("--max-model-len 16K --max-num-batched-tokens 128K", None),
        ("--max-model-len 256K", None),
        ("--max-model-len 512K", "chunks of 2048 tokens"),
        ("--max-model-len 256K --performance-mode throughput", "chunks of 4096 tokens"),
        ("--max-model-len 32K --no-enable-chunked-prefill", "chunks of 32768 tokens"),
        ("--max-num-batched-tokens 8192", "if the model's own context is 131072 tokens or more"),
        ("--max-num-batched-tokens 8192 --max-model-len auto", "131072 tokens or more"),
        ("", None),
    ],
)
def test_a_bias_of_two_gibibytes_is_warned_of_unless_it_is_split(arguments, warning):
    found = notes(tiny(serve_args=arguments.split(), required_fixes=[]), image="v0.26.0")
    assert warning in found if warning else found == ""
    assert notes(tiny(serve_args=arguments.split()), image="v0.26.0") == ""


def test_the_plugins_own_tiling_counts_only_where_the_plugin_has_it():
    lines = ("fixes: {skip: [attention-query-split]}", "env: {VLLM_HPU_FSDPA_Q_TILE_ENABLE: 1}")
    assert "2^31" in notes(GEMMA, *lines, image="v0.26.0")
    assert "2^31" not in notes(GEMMA, *lines, image="v0.30.0")
    assert "set VLLM_HPU_FSDPA_Q_TILE_ENABLE=1" in notes(GEMMA, lines[0], image="v0.30.0")


@pytest.mark.parametrize(
    ("args", "setup", "mounts"),
    [
        (["--lora-modules.name", "sql", "--lora-modules.path", "/adapters/sql"], [], []),
        (["--allowed-origins", '"*"'], [], []),
        (["--lora-modules", "sql=adapters/sql"], [], ["/srv/adapters:/workspace/adapters"]),
        (["--tokenizer", "example/other"], ["cd /models"], ["/srv/models:/models"]),
    ],
)
def test_an_unusual_form_that_vllm_can_use_is_left_as_it_is(args, setup, mounts):
    launch = service(tiny(serve_args=args, setup=setup), f"mounts: {mounts}").launch
    assert launch.args == tuple((arg,) for arg in args)
