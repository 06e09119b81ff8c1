"""Provides pytest fixtures with copies of vLLM and vllm-gaudi, patched and unpatched, for the version in --release."""

import gc
import shutil
import sys

import pytest
from fix_trees import PLUGIN_SOURCE, drive, opt_in, real_tree, write_skeleton
from selftest import cpu

gc.set_threshold(100_000)  # A quarter of the time to import vLLM goes to collections that find little.


def pytest_addoption(parser):
    parser.addoption("--release", choices=["v0.26.0", "v0.30.0"], default="v0.26.0", help="the vLLM to test against")


def pytest_runtest_setup(item):
    if item.get_closest_marker("plugin") and not (PLUGIN_SOURCE and item.config.option.release == "v0.26.0"):
        pytest.skip("needs vllm-gaudi v0.26.0: set VLLM_GAUDI_SRC to a checkout")


@pytest.fixture(scope="session")
def release(request):
    return request.config.option.release


@pytest.fixture
def skeleton(tmp_path):
    return write_skeleton(tmp_path / "site", "v0.26.0")


@pytest.fixture(scope="session")
def trees(tmp_path_factory, release):
    """Upstream as it is, and with the whole profile and the opt-in fixes applied."""
    folder = tmp_path_factory.mktemp("trees")
    stock, is_real = real_tree(folder / "stock", release)
    fixed, _ = real_tree(folder / "fixed", release)
    drive(fixed, "--profile", release, *opt_in(), expect=0)
    if not is_real:
        for tree in (stock, fixed):
            shutil.rmtree(tree / "vllm_gaudi")
    return {"stock": stock, "fixed": fixed}


@pytest.fixture(scope="session")
def fixed_engine(trees):
    """Makes the repaired packages importable in this process."""
    cpu.prepare()
    sys.path.insert(0, str(trees["fixed"]))
