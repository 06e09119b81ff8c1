"""One lab for all the tests that need no special one, and an order in which one lab is up at a time."""

from functools import partialmethod
from pathlib import Path

import pytest

from gaudi_fleet.lab.lab import Lab
from gaudi_fleet.lab.systems import DEFAULT_SYSTEM, SYSTEMS
from lab.guarantees import GUARANTEES
from lab.rig import Rig


def pytest_addoption(parser):
    parser.addoption("--lab-system", choices=SYSTEMS, default=DEFAULT_SYSTEM.name, help="what the labs' hosts run")


def pytest_configure(config):
    config.addinivalue_line("markers", "guarantee: shows one of the guarantees; tests/lab/guarantees.py lists them")
    config.addinivalue_line("markers", "two_labs: boots two labs at once, so no other test process may run beside it")


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    listed = {test for tests in GUARANTEES.values() for test in tests}
    ours = [item for item in items if item.path.parent == Path(__file__).parent]
    for item in ours:
        if f"{item.path.name}::{item.originalname}" in listed:
            item.add_marker("guarantee")
    items[:] = [item for item in items if item not in ours] + sorted(ours, key=lifetime_of_lab)


def lifetime_of_lab(item):
    """0 for a test that boots its own lab, 1 for a module's lab, and 2 for the shared one, which stays to the end.

    In that order, each lab is down before the next one boots.
    """
    if "shared" in item.fixturenames:
        return 2
    return int(any(found[-1].scope == "module" for found in item._fixtureinfo.name2fixturedefs.values()))


@pytest.fixture(scope="session", autouse=True)
def lab_system(request):
    """The system that `--lab-system` names. It becomes the default of `Lab.up`, so that no test has to pass it on."""
    system = SYSTEMS[request.config.getoption("--lab-system", DEFAULT_SYSTEM.name)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Lab, "up", partialmethod(Lab.up, system=system))
        yield system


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
