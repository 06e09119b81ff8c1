"""Tests a small recipe of each kind in the cookbook, an outside collection of model recipes.

A recipe that passes `gaudi-fleet check` must be able to start.
"""

import os
import subprocess

import pytest

from gaudi_fleet.agent.paths import IN_GRAPHS
from gaudi_fleet.render.launch import command_of, launch_script
from gaudi_fleet.spec.model import COOKBOOK, expand
from support.spec_project import (
    GEMMA,
    TINY,
    fleet_text,
    in_project,  # noqa: F401
    load,
    problems,
    refusal,
    service,
    their_pack,
    tiny,
    write,
)

GRAPHS = "PT_HPU_RECIPE_CACHE_CONFIG"
PREPARED = {"serve_model": "$DIR", "env": {"DIR": "/models/tiny"}}
HYBRID = {"required_fixes": ["hybrid-decode-pad", "gdn-prefix-cache"]}
COMMIT = "5" * 40


def notes(*args, **kwargs):
    return "\n".join(load(fleet_text(*args, **kwargs)).notes)


def args_of(launch):
    return [expand(word, launch.env) for word in launch.args]


@pytest.mark.parametrize("image", ["v0.26.0", "v0.30.0"])
def test_a_parser_of_the_plugin_is_known(image):
    assert notes(tiny(serve_args=["--tool-call-parser", "minimax_m3_py"]), image=image) == ""


@pytest.mark.parametrize("flag", ["--tool-call-parser", "--reasoning-parser"])
def test_an_unknown_parser_is_left_to_a_port_and_no_other_choice_is(flag):
    assert f"has no {flag} own" in refusal(tiny(serve_args=[flag, "own"]))
    assert f"has no {flag} own, so the port must register it" in notes(tiny(port="p", serve_args=[flag, "own"]))
    assert "has no --dtype own" in refusal(TINY, "args: [--dtype, own]")


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("./fixes/llama4-tools-lenient/llama4-tools.jinja", "fixes/llama4-tools-lenient/llama4-tools.jinja"),
        (f"recipes/{TINY}/a.jinja", f"recipes/{TINY}/a.jinja"),
        ("a.jinja", f"recipes/{TINY}/a.jinja"),
    ],
)
def test_a_relative_path_is_found_in_the_pack_or_beside_the_recipe(typed, path):
    write(f"recipes/{TINY}/a.jinja", "")
    tiny(required_fixes=["llama4-tools-lenient"], serve_args=[f"--chat-template={typed}"], env={"FILE": typed})
    launch = service(TINY).launch
    assert (args_of(launch), launch.env) == ([f"--chat-template={COOKBOOK}/{path}"], {"FILE": f"{COOKBOOK}/{path}"})
    assert path in launch.files


def test_a_relative_path_may_name_any_file_of_an_outside_pack():
    write("cookbook/tools/a.jinja", "template")
    launch = service(tiny(serve_args=["--chat-template", "tools/a.jinja"]), their_pack("first")).launch
    assert (args_of(launch)[1], launch.files["tools/a.jinja"]) == (f"{COOKBOOK}/tools/a.jinja", b"template")


def test_a_relative_path_into_a_fix_that_does_not_run_is_refused():
    tiny(serve_args=["--chat-template", "fixes/llama4-tools-lenient/llama4-tools.jinja"])
    assert "llama4-tools.jinja is neither beside the recipe nor in the pack" in refusal(TINY)


def test_a_relative_path_stays_as_typed_in_a_service_and_after_cd():
    args = ["--chat-template", "fixes/a/b.jinja"]
    fleet = load(fleet_text(tiny(), f"args: {args}"))
    assert args_of(fleet.services["llm"].launch) == args
    assert fleet.notes[0].endswith(f"write {COOKBOOK}/fixes/a/b.jinja")
    assert args_of(service(tiny(serve_args=args, setup=["cd /srv"])).launch) == args


@pytest.mark.parametrize(
    ("line", "stops"),
    [
        ('python3 "$COOKBOOK/tools/a.py" "$DIR" || exit 1', True),
        ("$COOKBOOK/tools/a.py", True),
        ("python3 $COOKBOOK/tools/a.py || true", False),
        ("python3 $COOKBOOK/tools/a.py > /tmp/log 2>&1 &", False),
        ("export PYTHONPATH=$COOKBOOK/tools/a.py", False),
    ],
)
def test_an_absent_script_is_refused_if_the_start_would_fail_without_it(line, stops):
    assert "tools/a.py is neither beside" in (refusal if stops else notes)(tiny(setup=[line]))


def test_a_ports_files_are_expected_in_its_image():
    tiny(
        port="p",
        serve_args=["--chat-template", "$COOKBOOK/ports/p/a.jinja"],
        env={"BUCKETS": f"{COOKBOOK}/ports/p/b.txt"},
        setup=["python3 $COOKBOOK/ports/p/c.py"],
    )
    launch = service(TINY).launch
    assert (launch.port, launch.port_files) == ("p", ("ports/p/a.jinja", "ports/p/b.txt", "ports/p/c.py"))
    assert "neither beside" not in notes(TINY)


def test_a_port_that_is_tied_to_the_cookbooks_fixes_is_told_which_pack_to_use():
    pack = their_pack("prompt-order", "theirs")
    tiny(path=f"cookbook/recipes/{TINY}/recipe.yaml", port="beam-1-0", required_fixes=["prompt-order", "theirs"])
    found = refusal(f"cookbook/recipes/{TINY}")
    assert "beam-1-0 has the cookbook's own fixes built in, so it cannot use the builtin pack" in found
    assert found.endswith("checkout that its image was built from, such as cookbook")
    assert service(f"cookbook/recipes/{TINY}", pack).launch.fixes == ("prompt-order", "theirs")


@pytest.mark.parametrize(
    ("fix", "needed"),
    [
        ("prompt-order", "sampling-rows-refresh"),
        ("so-row-owners", "structured-output-rows"),
        ("gdn-prefix-cache", "hybrid-decode-pad"),
    ],
)
def test_the_fixes_of_an_outside_pack_have_their_needs(fix, needed):
    their_pack(needed, fix)
    assert f"{needed} is needed by {fix}" in refusal(tiny(), f"fixes: {{pack: cookbook, skip: [{needed}]}}")
    assert service(TINY, f"fixes: {{pack: cookbook, only: [{fix}]}}").launch.fixes == (needed, fix)


def test_prepared_weights_are_announced_and_a_port_is_refused_without_their_mount():
    mount = 'give the service `mounts: ["HOST_FOLDER:/models/tiny:ro"]`'
    assert mount in notes(tiny(**PREPARED))
    assert mount in refusal(tiny(port="p", **PREPARED), "mounts: ['/srv:/models/tin']")
    assert "prepared by hand, and loaded from /models/tiny; a deploy checks" in notes(TINY, "mounts: ['/srv:/models']")


@pytest.mark.parametrize(
    ("line", "mount", "checked"),
    [
        ("mkdir -p /data/cache", "", True),
        ('python3 "/srv/check_checkpoint.py" "$DIR" || exit 1', "", True),
        ("test -f $DIR/config.json", "", True),
        ("python3 /srv/inspect.py $DIR", ":ro", True),
        ('python3 /srv/stage_checkpoint.py "${DIR}" || exit 1', "", False),
        ("test -d $DIR || cp -r /srv/tiny $DIR", "", False),
        ("tar -C /models -xf /srv/tiny.tar", "", False),
    ],
)
def test_the_folder_is_checked_on_hosts_unless_setup_may_make_it(line, mount, checked):
    launch = service(tiny(setup=[line], **PREPARED), f"mounts: ['/srv:/models{mount}']").launch
    assert launch.prepared == ("/models/tiny" if checked else None)


def test_weights_that_setup_links_from_the_hubs_cache_need_that_cache_at_their_commit():
    tiny(port="p", setup=[f'python3 /srv/link.py {TINY} "$DIR" --revision {COMMIT} || exit 1'], **PREPARED)
    found = refusal(TINY)
    assert f"must hold {TINY} at {COMMIT}" in found
    assert "HOST_FOLDER:/root/.cache/huggingface/hub:ro" in found
    launch = service(TINY, "env: {HF_HOME: /hf}", "mounts: ['/srv/hf:/hf:ro']").launch
    assert launch.prepared == f"/hf/hub/models--acme--tiny/snapshots/{COMMIT}"
    assert service(TINY, "env: {HF_HUB_OFFLINE: 0}").launch.prepared is None


@pytest.mark.parametrize(
    ("own", "lines", "runs", "note"),
    [
        ("/data/g,False,32", [], f"{IN_GRAPHS}/,False,32", "would be lost at every start"),
        ("/data/g,False,32", ["mounts: ['/srv:/data']"], "/data/g,False,32", "releases share it"),
        ("/data/g,False,32", [f"env: {{{GRAPHS}: '/x,False,1'}}"], "/x,False,1", "/x is lost at every start"),
        ("/data/g,True,32", [], "/data/g,True,32", ""),
    ],
)
def test_a_recipes_graph_cache_is_kept_and_never_moved_in_silence(own, lines, runs, note):
    fleet = load(fleet_text(tiny(env={GRAPHS: own}), *lines))
    assert command_of(fleet.services["llm"].launch).env[GRAPHS] == runs
    assert [note in each for each in fleet.notes] == [True] * bool(note)


def start(launch, folder):
    """Run a launch script with `folder` for the container's root, and a `vllm` that prints its environment."""
    write(folder / "bin/vllm", "#!/bin/sh\nenv").chmod(0o755)
    script = launch_script(launch, "image").replace(IN_GRAPHS, f"{folder.parent}/kept")
    script = script.replace(" /.gaudi-fleet", f" {folder}/.gaudi-fleet").replace("/data/", f"{folder}/data/")
    env = {"PATH": f"{folder}/bin:{os.defpath}", "GAUDI_FLEET_PORT": "20003"}
    return subprocess.check_output(["bash", write(folder / "launch.sh", script)], env=env, text=True).splitlines()


def test_another_cache_outlives_its_container_unless_the_image_brings_it(tmp_path):
    count = 'mkdir -p "$TIKTOKEN_RS_CACHE_DIR"; echo start >> "$TIKTOKEN_RS_CACHE_DIR/starts"'
    tiny(env={"TIKTOKEN_RS_CACHE_DIR": "/data/vocabulary/"}, setup=[count], required_fixes=[])
    launch = service(TINY).launch
    write("third/data/vocabulary/starts", "built in\n")
    for container in ("first", "second", "third"):
        start(launch, tmp_path / container)
    assert (tmp_path / "second/data/vocabulary/starts").read_text() == "start\nstart\n"
    assert (tmp_path / "third/data/vocabulary/starts").read_text() == "built in\nstart\n"
    assert "set https_proxy" in notes(TINY)
    assert service(TINY, "mounts: ['/srv:/data']").launch.kept_caches == {}


def test_a_background_warm_up_is_given_its_own_engine(tmp_path):
    tiny(env={"TINY_WARMUP_MAX_S": "9", "VLLM_SKIP_WARMUP": "true"}, setup=["true &"], required_fixes=[])
    urls = [line for line in start(service(TINY).launch, tmp_path / "container") if "_URL=" in line]
    assert urls == ["TINY_WARMUP_URL=http://127.0.0.1:20003"]
    assert service(tiny(port="mistral-large-4", setup=["true &"])).launch.engine_urls == ("ML4_WARMUP_URL",)
    own = load(fleet_text(TINY, "env: {ML4_WARMUP_URL: 'http://localhost:8000'}"))
    assert own.services["llm"].launch.engine_urls == ()
    assert "port 8000 of the host is not this engine's" in "".join(own.notes)


@pytest.mark.parametrize("fixes", ["skip: [gdn-prefix-cache, hybrid-decode-pad]", "only: [prompt-order]", "pack: none"])
def test_a_hybrid_without_its_cache_fix_must_turn_the_cache_off(fixes):
    line = f"fixes: {{{fixes}}}"
    assert "prefix caching without gdn-prefix-cache gives wrong answers" in refusal(tiny(**HYBRID), line)
    assert "leaves out" in notes(TINY, line, "args: [--no-enable-prefix-caching]")
    assert "leaves out" in notes(TINY, line, "env: {VLLM_COMPACT_GDN: 0}")
    assert "wrong answers" in refusal(TINY, line, "env: {VLLM_COMPACT_GDN: 0}", image="v0.26.0")


def test_going_beyond_what_a_recipe_with_no_rules_was_verified_with_is_noted():
    tiny(image={"vllm_gaudi": "releases/v0.30.0"}, serve_args=["--max-num-batched-tokens", "2048"])
    assert notes(TINY, "args: [--max-num-batched-tokens, 1K]") == ""
    assert "8K is over the recipe's 2048" in notes(TINY, "args: [--max_num_batched_tokens=8K]")
    assert "verified on v0.30.0, and v0.26.0 may not be able to load" in notes(TINY, image="v0.26.0")


@pytest.mark.parametrize("path", ["../checkout/recipes", "checkout/recipes/", "checkout"])
def test_recipe_paths_come_after_the_users_recipes_and_before_ours(path):
    def model_of(recipe):
        return load(f"{fleet_text(recipe)}recipe_paths: [{path}]\n").services["llm"].launch.model

    for name in (TINY, GEMMA):
        tiny(path=f"checkout/recipes/{name}/recipe.yaml", model="acme/theirs")
    assert (model_of(TINY), model_of(GEMMA)) == ("acme/theirs", "acme/theirs")
    assert model_of(tiny()) == TINY
    (note,) = load(f"{fleet_text(GEMMA)}recipe_paths: [{path}]\n").notes
    assert "is used, and not gaudi-fleet's own recipe of that id" in note


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[absent]", "there is no folder inventory/absent"),
        ("[.]", "inventory holds no recipe"),
        ("a", "must be a list"),
    ],
)
def test_a_wrong_recipe_path_is_refused_at_its_line(value, message):
    (found,) = problems(f"{fleet_text()}recipe_paths: {value}\n")
    assert found.startswith("inventory/prod.yaml:9: recipe_paths: ")
    assert message in found
