"""Provides fixtures that boot labs (simulated Gaudi hosts and balancers on this machine) for the end-to-end tests.

It also orders the tests so that each test process has one lab up at a time.
"""

from enum import IntEnum
from functools import partialmethod
from pathlib import Path

import pytest

from gaudi_fleet.lab.lab import Lab
from gaudi_fleet.lab.systems import DEFAULT_SYSTEM, SYSTEMS
from lab.guarantees import GUARANTEES
from lab.rig import Rig


class LabScope(IntEnum):
    """How long a test's lab stays up. When tests run in this order, each lab is down before the next one boots."""

    TEST = 0
    MODULE = 1
    SESSION = 2


def pytest_addoption(parser):
    parser.addoption("--lab-system", choices=SYSTEMS, default=DEFAULT_SYSTEM.name, help="what the labs' hosts run")


def pytest_configure(config):
    config.addinivalue_line("markers", "guarantee: shows one of the guarantees; tests/lab/guarantees.py lists them")


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them and xdist groups.
def pytest_collection_modifyitems(items):
    listed = {test for tests in GUARANTEES.values() for test in tests}
    ours = [item for item in items if item.path.parent == Path(__file__).parent]
    for item in ours:
        if f"{item.path.name}::{item.originalname}" in listed:
            item.add_marker("guarantee")
        if lab_scope(item) is LabScope.MODULE:  # One process runs them all, so that their lab boots once.
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    ours.sort(key=lab_scope)
    items[:] = [item for item in items if item not in ours] + ours


def lab_scope(item):
    if "shared" in item.fixturenames:
        return LabScope.SESSION
    scopes = {definitions[-1].scope for definitions in item._fixtureinfo.name2fixturedefs.values()}
    return LabScope.MODULE if "module" in scopes else LabScope.TEST


@pytest.fixture(scope="session", autouse=True)
def lab_system(request):
    """Make the system that `--lab-system` names the default of `Lab.up`, so that no test has to pass it on."""
    system = SYSTEMS[request.config.getoption("--lab-system", DEFAULT_SYSTEM.name)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Lab, "up", partialmethod(Lab.up, system=system))
        yield system


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Boot the lab that a test process keeps until its last test. Tests ask for `rig`, which resets it."""
    lab = Lab(tmp_path_factory.mktemp("lab"))
    lab.up(gaudi_hosts=3, balancers=2, ttl=3 * 3600)
    yield Rig(lab)
    lab.down()


@pytest.fixture
def rig(shared):
    """Deploy the lab's own fleet file: two replicas each of gemma and laguna, which fill gaudi01 and gaudi02."""
    shared.reset()
    yield shared
    shared.end_commands()


@pytest.fixture
def idle(tmp_path):
    """Give the test a function that boots a lab of its own, to which nothing has been deployed."""
    labs = []

    def up(hosts=1, balancers=1):
        labs.append(Lab(tmp_path / f"lab{len(labs)}"))
        labs[-1].up(gaudi_hosts=hosts, balancers=balancers)
        return Rig(labs[-1])

    yield up
    for lab in labs:
        lab.down()
