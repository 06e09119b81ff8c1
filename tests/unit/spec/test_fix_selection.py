"""Tests which patches to vLLM ("fixes") a service gets, and which patch and recipe files are sent to its hosts."""

import json
import subprocess
import sys

import pytest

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

BOS = "gemma4-bos-tokenizer"
LISTING = {"first": "v0.26.0, v0.30.0", "old": "v0.26.0", "second": "v0.26.0, v0.30.0", "extra": "opt-in"}
LISTING |= {BOS: "standalone: apply.py MODEL OUT_DIR", "convert": "standalone: apply.py DIR"}


def checkout(*lines):
    """A pack that lists itself as the cookbook's does, and the service's line that names it."""
    listing = "\n".join(f"{name:38} {where}" for name, where in LISTING.items())
    write("cookbook/fixes/apply_all.py", f"import sys\nassert sys.argv[1:] == ['--list']\nprint({listing!r})\n")
    for path in (
        "fixes/first/apply.py",
        "fixes/first/README.md",
        ".git/HEAD",
        "tools/a.py",
        "tools/b.py",
        "t/x y.jinja",
    ):
        write(f"cookbook/{path}", path)
    return f"fixes: {{{', '.join(('pack: cookbook', *lines))}}}"


def test_the_profile_follows_the_image_in_both_directions():
    old, new = (service(GEMMA, image=image).launch for image in ("v0.26.0", "v0.30.0"))
    assert (old.profile, new.profile) == ("v0.26.0", "v0.30.0")
    assert {*old.fixes} - {*new.fixes} == {
        "async-discard-counter",
        "minimax-m2-expert-mapping",
        "rope-cpu-cache",
        "xgrammar-generation-eos-stop",
    }
    assert new.fixes[-3:] == ("gemma4-required-tool-grammar", "gemma4-buffered-tool-args", BOS)
    assert new.driver_args == ("--profile", "v0.30.0", *new.fixes[:-1])
    tiny(image={"vllm_gaudi": "releases/v0.30.0"}, required_fixes=["seeded-sampling"])
    assert "rope-cpu-cache" in service(TINY, image="v0.26.0").launch.fixes


def test_with_no_profile_for_the_version_the_newest_older_one_is_used_and_named():
    fleet = load(fleet_text(LAGUNA, image="v0.31.0"))
    assert fleet.services["llm"].launch.profile == "v0.30.0"
    assert "has no profile for v0.31.0, so v0.30.0 is used" in fleet.notes[0]
    launch = service(tiny(required_fixes=["rope-cpu-cache"]), image="v0.20.0").launch
    assert (launch.profile, launch.driver_args) == (None, ("rope-cpu-cache",))


def test_a_recipe_verified_with_no_fixes_runs_unpatched_and_one_that_is_silent_gets_the_profile():
    launch = service(tiny(required_fixes=[])).launch
    assert (launch.profile, launch.fixes, launch.driver_args, launch.files) == (None, (), (), {})
    assert service(tiny()).launch.fixes == service(LAGUNA).launch.fixes


def test_a_fix_brings_in_what_it_needs_which_cannot_be_skipped_alone():
    launch = service(tiny(), "fixes: {only: [prompt-logprobs]}").launch
    assert launch.fixes == ("gather-logprobs-int32", "prompt-logprobs")
    needed, forbidden = problems(fleet_text(GEMMA, "fixes: {skip: [gather-logprobs-int32]}"))
    assert "gather-logprobs-int32 is needed by prompt-logprobs" in needed
    assert "gives wrong top_logprobs" in forbidden


def test_leaving_out_a_required_fix_that_no_rule_protects_is_a_note():
    fleet = load(fleet_text(GEMMA, "fixes: {skip: [seeded-sampling]}"))
    assert "seeded-sampling" not in fleet.services["llm"].launch.fixes
    assert fleet.notes == (
        "inventory/prod.yaml:9: services.llm.fixes: leaves out seeded-sampling, which the recipe requires",
    )


@pytest.mark.parametrize("key", ["only", "skip"])
def test_an_unknown_fix_is_refused(key):
    assert "has no fix prompt-ordr; did you mean prompt-order?" in refusal(tiny(), f"fixes: {{{key}: [prompt-ordr]}}")


def test_a_recipe_that_needs_what_its_pack_lacks_is_refused_with_the_way_out():
    found = refusal(tiny(required_fixes=["their-fix", "prompt-order", "extra"]))
    assert "needs their-fix, extra, which the builtin pack lacks; give the service `fixes: {pack: PATH}`" in found


def test_a_fix_for_speed_that_the_builtin_pack_leaves_out_is_a_note_until_the_version_that_has_it():
    recipe = tiny(image={"vllm_gaudi": "v0.26.0"}, required_fixes=["fp8-moe-gather"])
    old = load(fleet_text(recipe, image="v0.26.0"))
    assert "leaves out fp8-moe-gather, so FP8 experts decode small batches more slowly" in "".join(old.notes)
    assert "prompt-order" in old.services["llm"].launch.fixes
    for text in (
        fleet_text(recipe, image="v0.30.0"),
        fleet_text(recipe, "fixes: {skip: [fp8-moe-gather]}", image="v0.26.0"),
    ):
        assert "fp8-moe-gather" not in "".join(load(text).notes)
    assert "needs fp8-moe-gather, which the pack in cookbook lacks" in refusal(recipe, checkout())


def test_the_cookbooks_name_for_the_window_fix_selects_ours():
    launch = service(tiny(), "fixes: {only: [swa-decode-window]}").launch
    assert launch.fixes == ("exact-sliding-window", "swa-decode-window")


def test_the_fixes_that_gpt_oss_requires_bring_in_that_of_its_experts_which_other_models_do_not_get():
    experts, shared = "gptoss-moe-3d-input", ["sink-once", "swa-decode-window"]
    for image in ("v0.26.0", "v0.30.0"):
        gpt_oss = tiny(required_fixes=[*shared, "gptoss-harmony-parse-recovery"])
        assert experts in service(gpt_oss, image=image).launch.fixes
        assert experts not in service(tiny(required_fixes=shared), image=image).launch.fixes
    assert experts not in (*service(GEMMA).launch.fixes, *service(LAGUNA).launch.fixes)


def test_the_files_of_a_narrowed_pack_are_enough_for_its_driver_and_hold_nothing_else():
    launch = service(tiny(), "fixes: {only: [prompt-logprobs]}").launch
    assert not [name for name in launch.files if name.endswith((".md", ".pyc", "reproduce.py")) or "selftest" in name]
    for name, content in launch.files.items():
        write(f"release/{name}", content)
    listed = subprocess.check_output([sys.executable, "release/fixes/apply_all.py", "--list", "--json"])
    assert tuple(fix["id"] for fix in json.loads(listed)["fixes"]) == launch.fixes


def test_an_outside_pack_runs_in_place_of_ours_with_what_the_launch_names():
    tiny(
        required_fixes=["extra", "old"],
        setup=['python3 "$COOKBOOK"/tools/a.py || exit 1'],
        serve_args=["--chat-template", "${COOKBOOK}/t/x y.jinja"],
    )
    launch = service(TINY, checkout()).launch
    assert launch.driver_args == ("--profile", "v0.30.0", "first", "second", "extra")
    assert list(launch.files) == ["fixes/apply_all.py", "fixes/first/apply.py", "t/x y.jinja", "tools/a.py"]


def test_a_narrowed_outside_pack_gets_no_profile_that_would_undo_the_narrowing():
    assert service(tiny(), checkout("skip: [first]")).launch.driver_args == ("second",)


def test_an_outside_pack_is_never_filled_up_from_ours():
    assert "needs prompt-order, which the pack in cookbook lacks" in refusal(
        tiny(required_fixes=["prompt-order"]), checkout()
    )


def test_a_separate_step_that_we_cannot_run_is_refused_and_not_passed_over():
    assert "convert is a step of its own" in refusal(tiny(required_fixes=["convert"]), checkout())


@pytest.mark.parametrize(
    ("driver", "message"), [(None, "there is no"), ("exit('broken')", "--list failed: broken"), ("", "names no fix")]
)
def test_a_folder_that_is_no_pack_is_refused(driver, message):
    if driver is not None:
        write("other/fixes/apply_all.py", driver)
    found = refusal(tiny(), "fixes: {pack: other}")
    assert found.startswith("inventory/prod.yaml:9: services.llm.fixes.pack: ")
    assert message in found


def test_files_beside_a_recipe_go_with_it_and_prose_does_not():
    for name in ("embed.jinja", "data/buckets.txt", "README.md", ".embed.jinja.swp"):
        write(f"recipes/{TINY}/{name}", name)
    assert service(tiny(required_fixes=[])).launch.files == {
        f"recipes/{TINY}/data/buckets.txt": b"data/buckets.txt",
        f"recipes/{TINY}/embed.jinja": b"embed.jinja",
    }


def test_a_recipe_among_other_files_takes_only_those_that_it_names():
    write("inventory/key.pem", "secret")
    write("inventory/a.jinja", "template")
    tiny(
        path="inventory/recipe.yaml",
        required_fixes=[],
        serve_args=["--chat-template", f"$COOKBOOK/recipes/{TINY}/a.jinja"],
    )
    assert service("recipe.yaml").launch.files == {f"recipes/{TINY}/a.jinja": b"template"}


def test_an_argument_that_names_an_absent_file_is_refused_unless_a_mount_has_it():
    tiny(serve_args=["--chat-template", "$COOKBOOK/t/a.jinja"])
    assert "$COOKBOOK/t/a.jinja is neither beside the recipe nor in the pack" in refusal(TINY)
    assert service(TINY, "mounts: ['/t:/opt/gaudi-cookbook/t:rw']").launch.mounts == ("/t:/opt/gaudi-cookbook/t",)


def test_weights_left_beside_a_recipe_are_refused_and_not_read():
    with write(f"recipes/{TINY}/model.bin", "").open("wb") as file:
        file.truncate(33 * 1024**2)
    assert "over the limit of 32 MiB; move large ones, such as recipes/acme/tiny/model.bin" in refusal(tiny())
