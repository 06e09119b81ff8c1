"""Tests that a new Gaudi driver is built for the running Linux kernel and for the newest one, which boots next."""

from gaudi_fleet.agent.jobs.driver import kernels_to_build


def test_the_driver_is_built_for_the_running_kernel_and_for_the_one_that_boots_next():
    installed = ["5.15.0-100-generic", "5.15.0-91-generic", "5.15.0-94-generic"]
    assert kernels_to_build(installed, "5.15.0-94-generic") == ["5.15.0-94-generic", "5.15.0-100-generic"]
