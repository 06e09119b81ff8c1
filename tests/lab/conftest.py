"""One lab for all the tests that need no special one."""

import pytest

from gaudi_fleet.lab.lab import Lab
from lab.rig import Rig


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    lab.up(gaudi_hosts=3, balancers=2, ttl=3 * 3600)
    yield Rig(lab)
    lab.down()


@pytest.fixture
def rig(shared):
    """The lab's own fleet file, deployed: two replicas each of gemma and laguna, which fill gaudi01 and gaudi02."""
    shared.reset()
    yield shared
    shared.end_commands()


@pytest.fixture
def idle(tmp_path):
    """A lab of its own, to which nothing has been deployed."""
    labs = []

    def up(hosts=1, balancers=1):
        labs.append(Lab(tmp_path / f"lab{len(labs)}"))
        labs[-1].up(gaudi_hosts=hosts, balancers=balancers)
        return Rig(labs[-1])

    yield up
    for lab in labs:
        lab.down()
