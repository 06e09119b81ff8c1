import pytest

from gaudi_fleet.agent import paths


@pytest.fixture(autouse=True)
def copies_stay_off_this_machine(tmp_path_factory, monkeypatch):
    """A test that moves a host's file into a folder of its own must not leave that file's copy in the real /etc."""
    folder = tmp_path_factory.mktemp("copies")
    for name in ("COPIES", "WRITTEN"):
        monkeypatch.setattr(paths, name, folder / name)
