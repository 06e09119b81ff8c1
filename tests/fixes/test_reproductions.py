"""Runs every patch's reproduce.py on real vLLM: its bug must show unpatched, and be gone with all patches applied."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from fix_trees import IN_VLLM_ALONE, PACK, drive, edit, fingerprint, python, real_tree, reproductions

pytestmark = pytest.mark.upstream

CASES = [
    pytest.param(folder.name, name, marks=[] if folder.name in IN_VLLM_ALONE else pytest.mark.plugin)
    for folder in sorted(PACK.iterdir())
    for name in reproductions(folder.name)
]


@pytest.fixture(scope="module")
def self_tests(trees):
    def self_test(root):
        return python(PACK / "apply_all.py", "--root", root, "--self-test", "--json")

    with ThreadPoolExecutor() as pool:
        return dict(zip(trees, pool.map(self_test, trees.values()), strict=True))


@pytest.mark.parametrize(("fix_id", "name"), CASES)
def test_wrong_on_stock_and_right_once_fixed(self_tests, release, fix_id, name):
    stock, fixed = (
        next(each for each in json.loads(done.stdout)["reproductions"] if (each["id"], each["name"]) == (fix_id, name))
        for done in self_tests.values()
    )
    expected = {
        ("v0.30.0", "xgrammar-generation-eos-stop"): ("right", "right"),
        # That release's plugin has the repair, so the profile leaves vLLM as it is.
        ("v0.30.0", "rope-cpu-cache"): ("wrong", "wrong"),
    }.get((release, fix_id), ("wrong", "right"))
    assert (stock["status"], fixed["status"]) == expected, (stock["detail"], fixed["detail"])


def test_the_self_test_exits_1_while_it_sees_a_defect(self_tests, release):
    assert self_tests["stock"].returncode == 1
    assert self_tests["fixed"].returncode == (0 if release == "v0.26.0" else 1)


@pytest.mark.parametrize(
    ("file", "function"),
    [
        ("vllm/model_executor/layers/logits_processor.py", "_gather_logits"),
        pytest.param("vllm_gaudi/v1/worker/hpu_model_runner.py", "_run_sampling", marks=pytest.mark.plugin),
    ],
)
def test_a_renamed_function_gives_exit_2_and_an_identical_tree(tmp_path, release, file, function):
    root, _ = real_tree(tmp_path, release)
    edit(root / file, function, "renamed")
    before = fingerprint(root)
    assert f"{function} is missing" in drive(root, "--profile", release, expect=2).stdout
    assert fingerprint(root) == before
