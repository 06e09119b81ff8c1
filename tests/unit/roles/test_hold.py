"""Tests that `gaudi-fleet hold`, which cordons a host, says that the balancers leave it out only if they really do."""

import pytest

LEFT_OUT, NOT_LEFT_OUT = "the balancers leave", "lb may still send it requests"


def hold(project, *fails, status=0):
    project.run("hold", "prod.py", "g2", "--reason", "a fan", fails=fails, status=status)


@pytest.mark.parametrize("fault", ["g2 is dead", pytest.param("g2 holds", marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("port", "fails", "status"),
    [
        (8001, [], 0),
        (8002, [], 1),  # The new port has not been deployed, so the balancer must not be touched.
        pytest.param(8001, ["lb balancer"], 1, marks=pytest.mark.full),
    ],
)
def test_a_hold_that_only_the_balancers_can_keep_says_whether_they_do(project, fault, port, fails, status):
    project.want(port=port)
    hold(project, fault, *fails, status=status)
    listed = "llm-2:g2:20000" in project.surveys["lb"].balancer.servers
    assert listed == bool(status)
    assert (LEFT_OUT in project.output, NOT_LEFT_OUT in project.output) == (not listed, listed)
