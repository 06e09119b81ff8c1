"""Provides pytest fixtures for real vllm-gaudi on a CPU: patched copies, tiny models, and one server at a time."""

import functools
from pathlib import Path

import pytest
import tiny_models
from architectures import ARCHITECTURES
from reference import Reference
from server import Server, Setup, write_tree


def pytest_addoption(parser):
    parser.addoption("--plugin", default="", help="a folder in which vllm-gaudi v0.26.0 is installed")


@pytest.fixture(scope="session")
def plugin(request):
    folder = Path(request.config.option.plugin).resolve()
    if not any(folder.glob("vllm_gaudi-0.26.0*.dist-info/entry_points.txt")):
        pytest.exit(f"{folder}: vllm-gaudi v0.26.0 is not installed here; give PLUGIN=FOLDER, as docs/fixes.md says", 2)
    return folder


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """The folder of a tiny model, by its recipe's id or its name in architectures.py."""

    @functools.cache
    def get(model):
        folder = tmp_path_factory.mktemp("model")
        return ARCHITECTURES[model].write(folder) if model in ARCHITECTURES else tiny_models.write(model, folder)

    return get


@pytest.fixture(scope="session")
def reference(model_folder):
    """transformers with a tiny model, by its recipe's id."""
    return functools.cache(lambda model: Reference(model_folder(model)))


@pytest.fixture(scope="session")
def tree(plugin, tmp_path_factory):
    """vLLM and the plugin, with the fixes that these arguments of the fix driver select, less one."""
    return functools.cache(lambda *fixes: write_tree(tmp_path_factory.mktemp("tree"), plugin, *fixes))


@pytest.fixture(scope="module")
def serve(tree, model_folder, tmp_path_factory):
    """Gives a running `Server` for a `Setup`. It serves later tests of the module too, until they ask for another."""
    running = []

    def get(setup: Setup, folder=None):
        folder = folder or model_folder(setup.model)
        if not (running and (running[0].setup, running[0].folder) == (setup, folder) and running[0].is_alive()):
            stop()
            running.append(Server(setup, folder, tmp_path_factory.mktemp("server")))
            running[0].start(tree(setup.driver_args, setup.without))
        return running[0]

    def stop():
        while running:
            running.pop().stop()

    yield get
    stop()
