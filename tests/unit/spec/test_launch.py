"""Tests how a service's overrides merge with its model's recipe into vLLM's flags, variables and probes.

It also tests that the recipe's rules refuse the overrides that they forbid.
"""

import pytest

from gaudi_fleet.agent.model.probes import EngineFeatures
from gaudi_fleet.spec import recipe_suite
from gaudi_fleet.spec.model import Variable, Verified, expand
from support.spec_project import (
    GEMMA,
    LAGUNA,
    TINY,
    fleet_text,
    in_project,
    load,
    problems,
    refusal,
    service,
    tiny,
    write,
)

__all__ = ["in_project"]


def args_of(each):
    return [expand(word, each.launch.env) for word in each.launch.args]


def notes(*args, **kwargs):
    return load(fleet_text(*args, **kwargs)).notes


def test_the_shipped_recipes_load_without_a_note():
    assert notes(GEMMA, image="v0.26.0") == notes(GEMMA) == notes(LAGUNA) == ()
    assert service(LAGUNA).verified == Verified("v0.30.0", "058f107", "1.24.1")


def test_an_override_replaces_the_flag_in_place_however_it_is_spelt():
    tiny(serve_args=["--max-num-seqs", "16", "--no-async-scheduling", "--trust-remote-code", "-tp=1", "--seed", "1"])
    changed = service(
        TINY,
        "args: [--enforce-eager, --tensor-parallel-size, 1, --async-scheduling, --max_num_seq=8]",
        "drop_args: [--trust_remote_code]",
    )
    assert " ".join(args_of(changed)) == (
        "--max_num_seq=8 --async-scheduling --tensor-parallel-size 1 --seed 1 --enforce-eager"
    )


def test_env_is_added_to_and_null_removes():
    launch = service(
        tiny(env={"A": "1", "B": "2", "HABANA_VISIBLE_DEVICES": "all"}), "env: {A: 3, C: 4, HABANA_VISIBLE_DEVICES: ~}"
    ).launch
    assert launch.env == {"A": "3", "B": "2", "C": "4"}


@pytest.mark.parametrize(
    "args",
    [
        "--max-model-len, -1",
        "--max-model-len, 25.6k",
        "-O3, -qfp8",
        "-cc.mode, 0, --limit-mm-per-prompt.image=2",
        "--lora-modules, a=/a, b=/b",
        "--response-role, '- a b'",
        "--tool-parser-plugin, /p.py, --tool-call-parser, mine",
    ],
)
def test_flags_that_vllm_accepts_are_accepted(args):
    assert args_of(service(tiny(), f"args: [{args}]")) == [each.strip("'") for each in args.split(", ")]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--dtype=bf16", "vLLM v0.30.0 has no --dtype bf16; did you mean bfloat16?"),
        ("--dtype, fp16", "did you mean float16?"),
        ("--max-num-sequences, 4", "has no flag --max-num-sequences; did you mean --max-num-seqs?"),
        ("--calculate-kv-scales", "vLLM v0.30.0 has no flag --calculate-kv-scales"),
        ("--max-num, 4", "--max-num could be "),
        ("--reasoning-parser, qwen", "did you mean qwen3?"),
        ("--tool-call-parser, hermez", "did you mean hermes?"),
        ("--enable-auto-tool-choice", "needs --tool-call-parser"),
        ("--enforce-eager, true", "takes no value; give it alone, or --no-enforce-eager"),
        ("--seed", "--seed needs a value"),
        ("--seed, 1, 2", "takes one value, not 2"),
        ("--seed 1", "--seed and its value are one item"),
        ("acme/other", "acme/other follows no flag"),
        ("--gpu-memory-utilization, 1.5", "is not a fraction"),
        ("--max-num-seqs, 0", "is not a whole number above 0"),
        ("--max-model-len, 1.5K", "is not a number of tokens"),
        ("--limit-mm-per-prompt, image=2", "is not a JSON object"),
        ("-pp, 2", "--pipeline-parallel-size 2 needs 2 cards, and the recipe has 1"),
        ("--host, a", "--host is set by gaudi-fleet"),
        ("--port=1", "use the service's `port`"),
        ("--uds, /a", "use the service's `port`"),
        ("--shutdown_time, 1", "use the service's `drain_timeout`"),
        ("--revision, a", "use the service's `revision`"),
        ("--model, a", "use the recipe's `model.model_id`"),
        ("--served-model-name, a", "use the service's `served_names`"),
        ("--api-key, a", "use the service's `api_keys`"),
    ],
)
def test_a_flag_that_would_fail_or_that_is_ours_is_refused(args, message):
    found = refusal(tiny(), f"args: [{args}]")
    assert found.startswith("inventory/prod.yaml:9: services.llm.args: ")
    assert message in found


@pytest.mark.parametrize(
    "name", ["HABANA_VISIBLE_MODULES", "VLLM_PORT", "VLLM_API_KEY", "COOKBOOK", "HUGGING_FACE_HUB_TOKEN", "DB_PASSWORD"]
)
def test_a_variable_that_is_ours_or_secret_is_refused(name):
    assert refusal(tiny(), f"env: {{{name}: a}}").startswith(f"inventory/prod.yaml:9: services.llm.env.{name}: is ")


def test_a_recipes_flag_that_a_version_lacks_is_refused_there_until_it_is_dropped():
    tiny(serve_args=["--calculate-kv-scales"])
    assert args_of(service(TINY, image="v0.26.0")) == ["--calculate-kv-scales"]
    assert refusal(TINY).startswith("recipes/acme/tiny/recipe.yaml:13: gaudi.serve_args: vLLM v0.30.0 has no flag")
    assert args_of(service(TINY, "drop_args: [--calculate-kv-scales]")) == []


def test_dropping_a_flag_that_the_recipe_lacks_is_refused():
    assert "has no flag --trust-remote-cod3; did you mean --trust" in refusal(GEMMA, "drop_args: [--trust-remote-cod3]")


def test_with_no_table_for_the_version_flags_pass_with_a_note_and_rules_still_hold():
    assert "no table of flags for v0.31.0" in notes(LAGUNA, "args: [--brand-new, 1]", image="v0.31.0")[1]
    assert "corrupts" in refusal(LAGUNA, "args: [-tp, 8]", image="v0.31.0")


@pytest.mark.parametrize("args", ["--tensor-parallel-size, 8", "-tp, 8", "-tp=8", "--tensor_par=8", "-tp, 4, -tp, 08"])
def test_laguna_on_eight_cards_is_refused_however_it_is_spelt(args):
    assert refusal(LAGUNA, f"args: [{args}]").replace("08", "8") == (
        "inventory/prod.yaml:9: services.llm.args: --tensor-parallel-size 8 corrupts this model's output; use 4"
    )


@pytest.mark.parametrize(
    ("recipe", "line", "message"),
    [
        (LAGUNA, "args: [-tp, 2, -pp, 2]", "--tensor-parallel-size 2 leaves too few cards"),
        (LAGUNA, "drop_args: [-tp]", "at its default of 1 leaves too few cards"),
        (LAGUNA, "args: [--max-model-len, 131073]", "watchdog, which kills the engine; use at most 131072"),
        (LAGUNA, "args: [--max-model-len, 129K]", "use at most 131072"),
        (LAGUNA, "args: [--max-model-len, auto]", "use at most 131072"),
        (LAGUNA, "args: [--max-model-len, -1]", "use at most 131072"),
        (LAGUNA, "drop_args: [--max-model-len]", "leaving --max-model-len unset"),
        (LAGUNA, "args: [--max-num-batched-tokens=4k]", "use at most 2048"),
        (LAGUNA, "env: {VLLM_DECODE_BLOCK_BUCKET_STEP: 1}", "STEP=1 compiles a graph"),
        (LAGUNA, "env: {VLLM_PROMPT_CTX_BUCKET_STEP: 01}", "STEP=01 compiles a graph"),
        (LAGUNA, "env: {VLLM_PROMPT_CTX_BUCKET_STEP: null}", "at its default of 1 compiles a graph"),
        (LAGUNA, "fixes: {skip: [laguna-moe-sigmoid-routing]}", "picks the wrong experts"),
        (LAGUNA, "fixes: {only: [seeded-sampling]}", "picks the wrong experts"),
        (LAGUNA, "fixes: {pack: none}", "picks the wrong experts"),
        (GEMMA, "args: [--tool-call-parser, gemma4_buffered]", "no longer has; use gemma4"),
        (GEMMA, "args: [--tool-parser-plugin, /x/gemma4_buffered.py]", "no longer has; remove it"),
        (GEMMA, "fixes: {skip: [gather-logprobs-int32, prompt-logprobs]}", "gives wrong top_logprobs"),
        (GEMMA, "drop_args: [--tokenizer]", "gemma4-bos-tokenizer without --tokenizer cannot work"),
        (GEMMA, "fixes: {skip: [gemma4-bos-tokenizer]}", "--tokenizer without gemma4-bos-tokenizer cannot work"),
        (GEMMA, "args: [--tokenizer, google/other]", "give that flag an absolute path"),
        (GEMMA, "args: [-tp, 2]", "uses 2 of the recipe's 4 cards"),
        (GEMMA, "drop_args: [-tp]", "uses 1 of the recipe's 4 cards"),
    ],
)
def test_what_a_recipe_forbids_is_refused_with_its_reason(recipe, line, message):
    found = refusal(recipe, line)
    assert found.startswith("inventory/prod.yaml:9: services.llm.")
    assert message in found


def test_laguna_is_refused_on_an_older_image():
    assert refusal(LAGUNA, image="v0.26.0").startswith("inventory/prod.yaml:6: services.llm.image: vllm-gaudi v0.26.0")


@pytest.mark.parametrize(
    ("line", "context"),
    [
        ("args: [--max-model-len, 128K]", 131072),
        ("args: [--max-model-len, 128k]", 128000),
        ("env: {VLLM_DECODE_BLOCK_BUCKET_STEP: null}", 131072),
        ("env: {VLLM_SKIP_WARMUP: false, VLLM_PROMPT_CTX_BUCKET_STEP: 1}", 131072),
    ],
)
def test_what_stays_within_lagunas_rules_is_accepted(line, context):
    assert service(LAGUNA, line).probes.subject.context == context


def test_the_bos_step_follows_the_tokenizer_flag_and_may_be_dropped_with_it():
    assert service(GEMMA, "args: [--tokenizer=/tmp/other]").launch.bos_tokenizer == ("/tmp/other",)
    without = service(GEMMA, "drop_args: [--tokenizer]", "fixes: {skip: [gemma4-bos-tokenizer]}")
    assert (without.launch.bos_tokenizer, without.probes.subject.bos) == (None, False)


def test_variables_are_found_only_in_a_recipes_arguments_and_json_stays_whole():
    schema = '{"$ref": "$DIR/a", "b": "${other}"}'
    tiny(
        env={"DIR": "/d", "E": "$DIR"},
        setup=["export LATE=1"],
        serve_args=["--seed", "${LATE}0", "--hf-overrides", schema],
    )
    launch = service(TINY, "args: [--response-role, $DIR]").launch
    assert launch.args[1::2] == (
        (Variable("LATE"), "0"),
        ('{"$ref": "', Variable("DIR"), '/a", "b": "${other}"}'),
        ("$DIR",),
    )
    assert launch.env["E"] == "$DIR"


def test_shell_syntax_in_an_argument_is_refused_and_an_unset_variable_is_noted():
    assert "only $NAME and ${NAME} are expanded" in refusal(tiny(serve_args=["--seed", "${SEED:-1}"]))
    assert "neither `env` nor `setup` sets $SEED" in notes(tiny(serve_args=["--seed", "$SEED"]))[0]


@pytest.mark.parametrize(
    ("keys", "model", "source", "names"),
    [
        ({}, TINY, None, (TINY,)),
        ({"model": "/models/$a"}, "/models/$a", ("/models/$a",), ("/models/$a",)),
        ({"serve_model": "$DIR", "env": {"DIR": "/d"}}, TINY, (Variable("DIR"),), (TINY,)),
        ({"serve_model": "acme/tiny-fp8"}, "acme/tiny-fp8", None, ("acme/tiny-fp8", TINY)),
        ({"serve_args": ["--served-model-name", "b", TINY]}, TINY, None, (TINY, "b")),
    ],
)
def test_model_source_and_names_come_from_the_recipe(keys, model, source, names):
    launch = service(tiny(**keys), "served_names: [z]").launch
    assert (launch.model, launch.source, launch.served_names, launch.args) == (model, source, (*names, "z"), ())


def test_idle_variables_and_a_ported_image_are_noted():
    assert notes(GEMMA, "env: {VLLM_RPC_TIMEOUT: 1, VLLM_DECODE_BS_BUCKET_MAX: 4, VLLM_PROMPT_BS_BUCKET_MAX: 4}") == (
        "inventory/prod.yaml:9: services.llm.env.VLLM_RPC_TIMEOUT: read by nothing, as of v0.26.0",
        "inventory/prod.yaml:9: services.llm.env.VLLM_DECODE_BS_BUCKET_MAX: "
        "ignored with exponential buckets, as of v0.26.0",
    )
    dead, ported = notes(tiny(port="glm", env={"VLLM_RPC_TIMEOUT": "1"}))
    assert dead.startswith("recipes/acme/tiny/recipe.yaml:")
    assert "ports/glm" in ported


def test_a_slip_in_a_recipes_key_is_noted():
    (note,) = notes(tiny(serve_arg=["--seed", "1"], buckets=None, notes=[], verified=[], hardware="gaudi2"))
    assert note.endswith("gaudi.serve_arg: this key is ignored; did you mean serve_args?")


def test_the_users_recipe_hides_ours_and_a_path_works_too():
    tiny(path=f"recipes/{GEMMA}/recipe.yaml")
    tiny(path="inventory/one.yaml", model="acme/one")
    assert [service(name).launch.model for name in (GEMMA, "one.yaml", f"./recipes/{GEMMA}")] == [
        TINY,
        "acme/one",
        TINY,
    ]


def test_unknown_keys_of_a_recipe_are_ignored_except_under_ours():
    text = (
        "meta: {date_added: 2026-01-02}\nnew: [1]\nmodel: {model_id: a/b}\ngaudi: {cards: {total: 1}, buckets: null}\n"
    )
    write("inventory/r.yaml", text)
    assert service("r.yaml").launch.model == "a/b"
    write("inventory/r.yaml", text + "fleet:\n  rules:\n    - {flag: -tp, because: is bad}\n  probs: {}\n")
    rule, key = problems(fleet_text("r.yaml"))
    assert rule.startswith("inventory/r.yaml:7: fleet.rules: at_least, at_most")
    assert key == "inventory/r.yaml:8: fleet.probs: unknown key; did you mean probes?"


@pytest.mark.parametrize(
    ("keys", "fields"),
    [
        ({}, {}),
        ({"tasks": ["embedding", "multimodal"]}, {"embedding": True, "images": 1}),
        ({"tasks": ["reranking"], "serve_args": ["--runner", "pooling"]}, {"scoring": True}),
        ({"tasks": ["embedding", "reranking"]}, {"embedding": True}),
        ({"serve_args": ["--runner", "pooling", "--convert", "classify"]}, {"scoring": True}),
        ({"serve_args": ['--hf-overrides={"architectures": ["Qwen3ForSequenceClassification"]}']}, {"scoring": True}),
        ({"required_fixes": ["hybrid-decode-pad"]}, {"hybrid": True}),
        ({"serve_args": ["--kv-sharing-fast-prefill"]}, {"unsupported": ("prompt_logprobs",)}),
        ({"serve_args": ['--speculative-config={"method": "mtp"}']}, {"unsupported": ("logit_bias", "seed")}),
        ({"serve_args": ["--reasoning-parser=muse_glimmer"]}, {"reasoning": True, "unsupported": ("response_format",)}),
        ({"env": {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "1800"}}, {"step_seconds": 1800}),
        ({"serve_args": ["--runner", "pooling"]}, {"embedding": True}),
        ({"serve_args": ["--no-enable-prefix-caching", "--max-num-seqs=3"]}, {"prefix_caching": False, "max_seqs": 3}),
        ({"tasks": ["multimodal"]}, {"images": 1}),
        ({"tasks": ["multimodal"], "serve_args": ["--language-model-only"]}, {}),
        ({"tasks": ["multimodal"], "serve_args": ["--limit-mm-per-prompt", '{"image": 0}']}, {}),
        ({"serve_args": ["--limit-mm-per-prompt", '{"image": {"count": 5}}']}, {"images": 5}),
        ({"serve_args": ["--limit-mm-per-prompt.image", "3"]}, {"images": 3}),
    ],
)
def test_the_subject_of_the_probes_follows_flags_and_tasks(keys, fields):
    assert service(tiny(**keys)).probes.subject == EngineFeatures(TINY, **fields)


def test_a_probe_of_the_operators_own_keeps_running_when_a_built_in_one_takes_its_name():
    suite = service(GEMMA, "probes: {cache: {command: [check-cache]}}").probes
    assert (suite.running("cache"), suite.running("own-cache").settings) == (None, {"command": ["check-cache"]})


def test_what_a_recipes_page_verified_blocks():
    def blocking(recipe):
        return {choice.name for choice in recipe_suite(recipe).choices if choice.mode == "block"}

    assert blocking(GEMMA) == {"health", "tools", "needle", "logprobs", "bos", "vision", "drift"}
    assert blocking(LAGUNA) == {"health", "tools", "needle", "exact", "reasoning", "drift"}


def test_a_service_tunes_probes_without_changing_its_launch():
    tuned = service(GEMMA, "probes: {needle: {tokens: 65536}, vision: warn, bos: off}")
    choices = {choice.name: choice for choice in tuned.probes.choices}
    assert (choices["needle"].settings, choices["vision"].mode, choices["bos"].mode) == (
        {"tokens": 65536},
        "warn",
        "off",
    )
    assert tuned.launch == service(GEMMA).launch


def test_each_wrong_probe_setting_is_placed_in_the_file_that_has_it():
    tiny(fleet={"probes": {"exact": "blok", "needle": "warn"}})
    found = problems(fleet_text(TINY, "probes:", "  exact: warn", "  needle:", "    tokens: many", "  visoin: off"))
    assert [each.split(": ")[:2] for each in found] == [
        ["inventory/prod.yaml:12", "services.llm.probes.needle.tokens"],
        ["inventory/prod.yaml:13", "services.llm.probes.visoin"],
        ["recipes/acme/tiny/recipe.yaml:15", "fleet.probes.exact"],
    ]
