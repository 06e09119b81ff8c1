"""Tests how fact gathering decides which programs are installed on a host."""

from gaudi_fleet.agent.host import provision


def test_a_folder_with_the_name_of_a_program_is_not_that_program(tmp_path, monkeypatch):
    monkeypatch.setattr(provision, "PATH", str(tmp_path))
    (tmp_path / "docker").mkdir()  # Docker's static archive unpacks into such a folder.
    (tmp_path / "haproxy").touch(0o755)
    assert {"docker.io", "haproxy"} & set(provision.survey().missing) == {"docker.io"}
