"""Tests that installing software on a host leaves the operator's own Docker and apt settings as they are."""

from gaudi_fleet.agent.host import apt
from gaudi_fleet.agent.host.provision import with_runtime


def test_the_operators_own_habana_runtime_stays():
    theirs = {"default-runtime": "habana", "runtimes": {"habana": {"path": "/opt/habana/runtime"}}}
    assert with_runtime(theirs) == theirs


def test_the_hosts_own_entry_for_intels_repository_is_left_out_of_our_calls(tmp_path, monkeypatch):
    intel = "https://mirror.example.com/habana"
    monkeypatch.setattr(apt, "ETC", tmp_path)
    (tmp_path / "sources.list.d").mkdir()
    (tmp_path / "sources.list").write_text(f"deb http://ubuntu.example.com jammy main\ndeb {intel} jammy main\n")
    (tmp_path / "sources.list.d/a.sources").write_text(f"URIs: {intel}/\nSuites: noble\n\nURIs: http://b\nSuites: c\n")
    apt._copy_sources(tmp_path / "copy", leave_out=intel)
    copied = {path.read_text() for path in (tmp_path / "copy").iterdir()}
    assert copied == {"deb http://ubuntu.example.com jammy main\n", "URIs: http://b\nSuites: c\n"}
