"""Tests that a deploy's exit status and last line say whether clients can reach all the replicas that are wanted."""

import pytest


def test_a_held_host_that_does_not_answer_is_a_note(project):
    project.hold("g3")
    project.deploy()  # The ledger learns of the hold.
    project.want("v0.26.0")
    for last_words in ("Done.", "Nothing to do."):
        project.deploy(fails=["g3 is dead"])
        assert last_words in project.output
        assert "note: g3 is held, and does not answer" in project.output
    project.deploy(fails=["g3 is dead", "g2 is dead"], status=1)


@pytest.mark.full
def test_a_run_whose_steps_all_succeed_fails_if_a_balancer_cannot_reach_a_replica(project):
    project.want("v0.26.0", port=8002)
    for last_words in ("FAILED", "Nothing to do."):
        project.deploy(fails=["lb cut off from g2"], status=1)
        assert last_words in project.output
        assert "llm: 2 of 3 serving" in project.output
        assert "lb: sends nothing to llm-2 on g2" in project.output
    assert project.surveys["lb"].ledger.history[-1].result == "failed"


@pytest.mark.full
def test_a_run_under_a_limit_does_not_say_that_all_is_done(project):
    project.deploy("--limit", "g1")
    assert "Done." not in project.output
    assert "Done within --limit. A run without it has more to do for llm." in project.output
    project.deploy("--limit", "g2", "--limit", "g3")
    assert "Done." in project.output
