"""Tests that every state file that a released version of gaudi-fleet wrote still loads, with nothing lost.

stored/format-1 holds one file of each kind, as commit 3f354d9 wrote it in a lab. Only the operator's name was replaced.
Never edit a sample: a new format gets a folder of its own.
"""

import json
from dataclasses import replace

import pytest

from gaudi_fleet.agent import codec, store
from gaudi_fleet.agent.host.identity import Membership
from gaudi_fleet.agent.host.mirrored_record import MirroredRecord
from gaudi_fleet.agent.host.truncation import WrittenFile
from gaudi_fleet.agent.model.firewall import FirewallRecord
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.agent.model.job import Holder, JobState
from gaudi_fleet.agent.model.ledger import Ledger
from gaudi_fleet.agent.model.reference import ReleaseReference
from gaudi_fleet.agent.model.replica import EngineStart, GateState, Holds, Receipt, Release, Replica
from gaudi_fleet.agent.model.swap import SwapOrder, SwapOutcome
from gaudi_fleet.bench import files
from gaudi_fleet.qualify.model import Report
from gaudi_fleet.spec import reference_file
from support import STORED

SAMPLES = STORED / "format-1"
HOST_STATE = {
    "finding": GateState,
    "firewall": FirewallRecord,
    "holds": Holds,
    "image": ImageVersions,
    "job-image": JobState,
    "job-running": JobState,
    "job-swap": JobState,
    "ledger": Ledger,
    "receipt-failed": Receipt,
    "receipt-passed": Receipt,
    "release": Release,
    "replica": Replica,
    "start": EngineStart,
    "swap": SwapOrder,
}


def leaves(data, path=()):
    """Every value in a JSON document, by its path."""
    items = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    return {place: leaf for key, item in items for place, leaf in leaves(item, (*path, key)).items()} or {path: data}


def assert_whole(loaded, text):
    stored, kept = leaves(json.loads(text)), leaves(codec.encode(loaded))
    stored.pop(("format",), None)
    assert {place: kept.get(place, "lost") for place in stored} == stored


def test_every_sample_is_tested():
    assert {path.stem for path in SAMPLES.iterdir()} == {*HOST_STATE, "bench", "lock"}


@pytest.mark.parametrize(("name", "kind"), HOST_STATE.items())
def test_host_state_loads_whole(name, kind):
    path = SAMPLES / f"{name}.json"
    assert_whole(store.load(kind, path), path.read_text())


@pytest.mark.parametrize(("name", "kind"), [("job-image", ImageVersions), ("job-swap", SwapOutcome)])
def test_the_result_of_a_finished_job_loads_whole(name, kind):
    text = store.load(JobState, SAMPLES / f"{name}.json").value
    assert_whole(codec.loads(kind, text), text)


@pytest.mark.parametrize(("name", "kind"), [("fleet", Membership), ("written", WrittenFile)])
def test_the_files_that_show_damage_load_whole(name, kind):
    path = STORED / f"copies-1/{name}.json"
    assert_whole(store.load(kind, path), path.read_text())


def test_a_copy_of_a_record_loads(tmp_path):
    assert MirroredRecord(Holds, tmp_path / "missing", STORED / "copies-1/holds.json").read() == Holds()


def test_references_and_a_qualification_load_whole():
    on_host, file, report = (STORED / f"drift-1/{name}.json" for name in ("expectation", "reference", "qualify"))
    assert_whole(store.load(ReleaseReference, on_host), on_host.read_text())
    assert_whole(replace(reference_file.read(file, "org/model"), source="http://gpu.example.com"), file.read_text())
    assert_whole(codec.loads(Report, report.read_text()), report.read_text())


def test_the_lock_names_its_holder():
    text = (SAMPLES / "lock.json").read_text()
    assert_whole(codec.loads(Holder, text), text)


def test_benchmark_results_load_whole():
    path = SAMPLES / "bench.json"
    assert_whole(files.read(str(path)), path.read_text())
