"""Tests that `gaudi-fleet qualify` puts the replica that it checked back in traffic, even if its output is closed."""

import pytest


@pytest.mark.parametrize("fails", [[], ["the reader dies"]])
def test_the_replica_is_let_back_even_if_nobody_reads_the_output_any_more(project, fails):
    project.want()
    project.run("qualify", "prod.py", "llm-1", "--only", "starts", fails=fails, status=len(fails))
    assert (project.events.count("g1 holds"), project.surveys["g1"].holds) == (2, ())
    assert project.hosts_with("resume") == ["g1"]
    assert project.surveys["lb"].ledger.history[-1].result == "done"
