"""The program with which SSH starts the agent passes through the user's login shell."""

from gaudi_fleet.remote import zipapp


def test_the_bootstrap_has_no_escape_that_fish_reads_inside_single_quotes():
    quoted = repr(zipapp.BOOTSTRAP)  # This is how `Link` puts it on the command line.
    assert "\\\\" not in quoted
    assert "\\'" not in quoted
