"""Tests that the bootstrap code, which starts our agent on a host over SSH, survives a login shell such as fish."""

from gaudi_fleet.remote import zipapp


def test_the_bootstrap_has_no_escape_that_fish_reads_inside_single_quotes():
    quoted = repr(zipapp.BOOTSTRAP)  # This is how `Link` puts it on the command line.
    assert "\\\\" not in quoted
    assert "\\'" not in quoted
