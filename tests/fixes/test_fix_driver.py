"""Tests fixes/apply_all.py, the script that applies our patches to vLLM and vllm-gaudi, as a user runs it.

It patches skeletons, which are stub packages with the names of vllm and vllm_gaudi.
"""

import compileall
import itertools
import json
import py_compile
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from fix_trees import PACK, active, drive, edit, fingerprint, listed, opt_in, python, statuses, write_skeleton

BATCH = "vllm_gaudi/v1/worker/hpu_input_batch.py"
RUNNER = "vllm_gaudi/v1/worker/hpu_model_runner.py"
OPT_IN = opt_in()
ONLY_OLD = ["async-discard-counter", "minimax-m2-expert-mapping", "rope-cpu-cache", "xgrammar-generation-eos-stop"]
PROMPT_ORDER = {
    "prompt-order",
    "sampling-rows-refresh",
    "so-row-owners",
    "structured-output-rows",
    "logits-empty-guard",
}


def shipped(folder, *ids):
    """The part of the pack that a release carries."""
    left_out = [fix["id"] for fix in listed() if fix["id"] not in ids]
    shutil.copytree(PACK, folder, ignore=shutil.ignore_patterns("*.md", "reproduce.py", "selftest", *left_out))
    return folder


def test_the_list_has_the_cookbooks_layout():
    lines = python(PACK / "apply_all.py", "--list", "ignored-id", expect=0).stdout.splitlines()
    assert lines[0] == "prompt-order".ljust(38) + " v0.26.0, v0.30.0"
    assert lines[-3:] == [
        "gemma4-required-tool-grammar".ljust(38) + " opt-in",
        "gemma4-buffered-tool-args".ljust(38) + " opt-in",
        "gemma4-bos-tokenizer".ljust(38) + " standalone: gemma4-bos-tokenizer/apply.py MODEL OUT_DIR",
    ]


def test_what_a_fix_needs_is_in_each_of_its_profiles():
    pack = {fix["id"]: fix for fix in listed()}
    for fix in pack.values():
        for needed in fix["needs"]:
            assert set(fix["profiles"]) <= set(pack[needed]["profiles"])


def test_check_reports_pending_fixes_and_writes_nothing(skeleton):
    before = fingerprint(skeleton)
    done = drive(skeleton, "--profile", "v0.26.0", "--check", "--json", expect=1)
    assert set(statuses(done).values()) == {"pending"}
    assert fingerprint(skeleton) == before


def test_a_second_run_changes_nothing(skeleton):
    drive(skeleton, "--profile", "v0.26.0", *OPT_IN, expect=0)
    before = {path: path.stat().st_mtime_ns for path in skeleton.rglob("*")}
    done = drive(skeleton, OPT_IN[1], "--profile", "v0.26.0", "--json", OPT_IN[0], OPT_IN[0], expect=0)
    assert set(statuses(done).values()) == {"applied"}
    assert {path: path.stat().st_mtime_ns for path in skeleton.rglob("*")} == before
    drive(skeleton, "--profile", "v0.26.0", "--check", expect=0)


@pytest.mark.parametrize("version", ["v0.26.0", "v0.30.0"])
def test_every_fix_comes_into_force_on_the_labs_skeleton(tmp_path, version):
    root = write_skeleton(tmp_path, version)
    found = statuses(drive(root, "--profile", version, "--json", *OPT_IN, expect=0))
    # An alias wraps nothing of its own.
    assert active(root) == {fix_id for fix_id, status in found.items() if status == "applied"} - {"swa-decode-window"}


def test_a_fix_brings_in_what_it_needs(skeleton):
    drive(skeleton, "prompt-order", expect=0)
    assert active(skeleton) == PROMPT_ORDER


def test_later_and_concurrent_runs_add_to_earlier_ones(skeleton):
    ids = {"bad-words-index", "logitsprocs-rows", "async-inputs", "resumed-prefill-logits"}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda fix_id: drive(skeleton, fix_id, expect=0), ids))
    assert active(skeleton) == ids


def test_a_changed_fix_is_pending_again(skeleton, tmp_path):
    pack = shipped(tmp_path / "pack", "async-inputs")
    drive(skeleton, "async-inputs", pack=pack, expect=0)
    edit(pack / "async-inputs" / "fix.py", "order=70", "order=71")
    drive(skeleton, "async-inputs", "--check", pack=pack, expect=1)


def test_a_fix_of_the_older_profile_is_not_needed_in_the_newer(tmp_path):
    root = write_skeleton(tmp_path, "v0.30.0")
    found = statuses(drive(root, "--profile", "v0.30.0", "--json", *ONLY_OLD, expect=0))
    assert [fix_id for fix_id, status in found.items() if status == "not needed"] == ONLY_OLD
    assert active(root).isdisjoint(ONLY_OLD)


@pytest.mark.parametrize("fix_id", ["async-discard-counter", "xgrammar-generation-eos-stop"])
def test_without_a_profile_the_source_shows_that_a_fix_is_upstream(tmp_path, fix_id):
    root = write_skeleton(tmp_path, "v0.30.0")
    before = fingerprint(root)
    assert statuses(drive(root, "--json", fix_id, expect=0)) == {fix_id: "not needed"}
    assert fingerprint(root) == before


@pytest.mark.parametrize(
    ("file", "old", "new", "fix_id", "difference"),
    [
        (BATCH, "def swap_states", "def swap_rows", "sampling-rows-refresh", "InputBatch.swap_states is missing"),
        (BATCH, "i1, i2)", "i1, i2, i3)", "sampling-rows-refresh", "takes (self, i1, i2, i3), not (self, i1, i2)"),
        (BATCH, "self, request,", "self, row, request,", "resumed-prefill-logits", "not (self, request, ...)"),
        (BATCH, "bad_words_token_ids", "banned", "bad-words-index", "has no bad_words_token_ids"),
        (BATCH, "    def swap", "    @staticmethod\n    def swap", "sampling-rows-refresh", "become a staticmethod"),
        (BATCH, "class InputBatch:", "class InputBatch", "bad-words-index", "cannot be read"),
        (BATCH, "class InputBatch:", "class InputBatch:  # [gaudi-fix:x]", "bad-words-index", "the cookbook's pack"),
        (RUNNER, "[_prepare_input_ids, ", "[", "async-inputs", "does not use _prepare_input_ids"),
    ],
)
def test_a_mismatch_is_named_and_nothing_is_written(skeleton, file, old, new, fix_id, difference):
    edit(skeleton / file, old, new)
    before = fingerprint(skeleton)
    done = drive(skeleton, "--profile", "v0.26.0", "--json", expect=2)
    report = next(fix for fix in json.loads(done.stdout)["fixes"] if fix["id"] == fix_id)
    assert report["status"] == "mismatch"
    assert difference in report["detail"]
    assert fix_id in done.stderr
    assert fingerprint(skeleton) == before


@pytest.mark.parametrize(
    ("file", "old", "new", "difference"),
    [
        (RUNNER, "from vllm.v1.", "from vllm_gaudi.v1._vendored.", "takes Sampler from vllm_gaudi.v1._vendored.sample"),
        (RUNNER, "from vllm.v1.", "from .._vendored.", "takes Sampler from .._vendored.sample"),
        (RUNNER, "import Sampler", "import Sampler\nif 1:\n    from own import Fast as Sampler", "from own:Fast"),
        (RUNNER, "import Sampler", "import Sampler\nclass Sampler(Sampler): pass", "takes Sampler from its own code"),
        (RUNNER, "import Sampler", "import Sampler as Unused", "takes Sampler from nowhere"),
        (RUNNER, "[Sampler]", "[OwnSampler]", "__init__ does not use Sampler"),
        (BATCH, "from vllm.v1.", "from vllm_gaudi.v1._vendored.", "takes SamplingMetadata from vllm_gaudi"),
    ],
)
def test_a_plugin_with_a_sampler_of_its_own_fits_no_fix_that_relies_on_vllms(skeleton, file, old, new, difference):
    edit(skeleton / file, old, new)
    report = json.loads(drive(skeleton, "--profile", "v0.26.0", "--json", expect=2).stdout)["fixes"]
    assert {fix["id"] for fix in report if difference in fix["detail"]} == {
        "async-penalties",
        "bad-words-index",
        "gather-logprobs-int32",
        "logitsprocs-rows",
        "logprob-token-ids",
        "seeded-sampling",
    }


def test_a_new_parameter_is_accepted_where_the_wrapper_passes_it_on(skeleton):
    edit(skeleton / BATCH, "skip_copy=False", "skip_copy=False, fresh=True")
    drive(skeleton, "bad-words-index", expect=0)


def test_a_missing_plugin_is_a_mismatch_only_for_the_fixes_that_need_it(skeleton):
    shutil.rmtree(skeleton / "vllm_gaudi")
    assert "no vllm_gaudi" in drive(skeleton, "bad-words-index", expect=2).stdout
    drive(skeleton, "logits-empty-guard", expect=0)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "nothing is selected"),
        (["--profile", "v0.27.0"], "invalid choice"),
        (["--profile", "v0.26.0", "prompt-ordr"], "did you mean prompt-order?"),
        (["--root", "/nonexistent", "async-inputs"], "no vllm in /nonexistent"),
    ],
)
def test_a_wrong_command_exits_2_and_writes_nothing(skeleton, args, message):
    before = fingerprint(skeleton)
    assert message in drive(skeleton, *args, expect=2).stderr
    assert fingerprint(skeleton) == before


def test_naming_the_tokenizer_step_only_prints_a_hint(tmp_path):
    assert "apply.py MODEL OUT_DIR" in drive(tmp_path, "gemma4-bos-tokenizer", expect=0).stderr


def test_killed_at_any_write_it_leaves_no_fix_in_force_and_can_be_run_again(tmp_path):
    die_at_rename = """if True:
        import itertools, os, runpy, sys
        pack, fatal, *sys.argv[1:] = sys.argv[1:]
        renames = itertools.count()
        sys.addaudithook(lambda event, _: event == "os.rename" and next(renames) == int(fatal) and os._exit(9))
        sys.path.insert(0, pack)
        runpy.run_path(pack + "/apply_all.py", run_name="__main__")
    """
    whole = write_skeleton(tmp_path / "whole", "v0.26.0")
    drive(whole, "prompt-order", expect=0)
    for fatal in itertools.count():
        root = write_skeleton(tmp_path / str(fatal), "v0.26.0")
        if python("-SBc", die_at_rename, PACK, str(fatal), "--root", root, "prompt-order").returncode == 0:
            break
        assert active(root) == set()
        drive(root, "prompt-order", expect=0)
        assert fingerprint(root) == fingerprint(whole)
    assert fatal > len(PROMPT_ORDER)


def test_a_failed_write_leaves_no_fix_in_force(skeleton):
    (skeleton / RUNNER).with_name(".hpu_model_runner.py.draft").mkdir()
    assert "No fix was applied" in drive(skeleton, "prompt-order", expect=2).stderr
    assert active(skeleton) == set()


def test_bytecode_that_ignores_its_source_does_not_hide_a_fix(skeleton):
    compileall.compile_dir(skeleton, quiet=1, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    drive(skeleton, "bad-words-index", expect=0)
    assert active(skeleton) == {"bad-words-index"}


def test_a_shipped_subset_finds_the_installed_packages_and_holds_in_a_spawned_worker(skeleton, tmp_path):
    pack = shipped(tmp_path / "pack", "bad-words-index")
    before = fingerprint(pack)
    python(
        "-S", pack / "apply_all.py", "--profile", "v0.26.0", PYTHONPATH=skeleton, PYTHONDONTWRITEBYTECODE="", expect=0
    )
    assert fingerprint(pack) == before
    shutil.rmtree(pack)

    spawn = "import multiprocessing as m, standin_fixes as s; print(*m.get_context('spawn').Pool(1).apply(s.active))"
    assert python("-Sc", spawn, PYTHONPATH=skeleton, expect=0).stdout == "bad-words-index\n"


def test_a_subset_without_a_needed_fix_is_refused(skeleton, tmp_path):
    pack = shipped(tmp_path / "pack", "prompt-logprobs")
    done = drive(skeleton, "--profile", "v0.26.0", pack=pack, expect=2)
    assert "prompt-logprobs needs gather-logprobs-int32" in done.stderr


def test_a_subset_says_that_it_cannot_test_itself(skeleton, tmp_path):
    pack = shipped(tmp_path / "pack", "async-inputs")
    assert "whole fixes folder" in drive(skeleton, "--self-test", pack=pack, expect=2).stderr
