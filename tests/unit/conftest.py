"""Sets up all unit tests: tunes the garbage collector, and keeps gaudi-fleet's backup files out of the real /etc."""

import gc
import uuid

import pytest

from gaudi_fleet.agent import paths


def pytest_collection_finish():
    """Keep the thousands of collected tests out of the garbage collector's passes, which would only slow the tests."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def copies_stay_off_this_machine(tmp_path_factory, monkeypatch):
    """A test that moves a host's file into a folder of its own must not leave that file's copy in the real /etc."""
    folder = tmp_path_factory.getbasetemp() / "copies" / uuid.uuid4().hex  # It is made only if a test writes there.
    for name in ("COPIES", "WRITTEN"):
        monkeypatch.setattr(paths, name, folder / name)
