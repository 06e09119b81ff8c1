"""Starts one lab (a set of simulated hosts) for all the tests of real vLLM, since an engine takes minutes to start."""

import cpu_lab
import pytest

from gaudi_fleet.lab.lab import Lab


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    lab.up(gaudi_hosts=2, balancers=1, ttl=3 * 3600)
    try:
        cpu_lab.use_real_engines(lab)
        yield cpu_lab.CpuRig(lab)
    finally:
        lab.down()
