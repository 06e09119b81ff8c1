"""Tests the progress that a host reports while it pulls an image, downloads weights, or starts or stops an engine."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gaudi_fleet.agent import paths, process, store
from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.host import network, systemd
from gaudi_fleet.agent.host.pull_progress import pull_progress
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.host.start_progress import stage_in
from gaudi_fleet.agent.host.weights import download_progress
from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.model.replica import EngineStart, GateState, Phase
from gaudi_fleet.agent.rpc import job_runner
from support.ops_fleet import fleet_of, replica
from support.spec_project import in_project  # noqa: F401

PULL = """\
example.com/vllm@sha256:0123: Pulling from vllm
aaaaaaaaaaaa: Already exists
bbbbbbbbbbbb: Pulling fs layer
cccccccccccc: Pulling fs layer
dddddddddddd: Pulling fs layer
dddddddddddd: Waiting
cccccccccccc: Verifying Checksum
cccccccccccc: Download complete
bbbbbbbbbbbb: Download complete
bbbbbbbbbbbb: Pull complete
"""


def test_a_pull_is_measured_in_layers():
    assert pull_progress(PULL) == ("3 of 4 layers downloaded, 2 unpacked", 0.625)
    assert pull_progress("") == ("asking the registry", 0)


def test_a_download_is_measured_in_bytes_and_has_no_bar_without_a_total():
    assert download_progress(15 * 10**9, 60 * 10**9) == ("15.0 GB of 60.0 GB", 0.25)
    assert download_progress(2_100_000, 2_000_000) == ("2.0 MB of 2.0 MB", 1)
    assert download_progress(2_100_000, 0) == ("2.1 MB so far", None)


@pytest.mark.parametrize(
    ("log", "stage"),
    [
        ("INFO non-default args: {}", None),
        (
            "Starting to load model\nLoading safetensors checkpoint shards:  25% Completed | 3/12 [00:09<00:27]\n",
            "loading the weights, shard 3 of 12",
        ),
        (
            "Prompt warmup processing: : 100%|##| 9/9 [01:00]\nDecode warmup processing: :   0%|  | 0/40 [00:00]\r"
            "Decode warmup processing: :   5%|# | 2/40 [00:10<03:10]",
            "warming up, decode bucket 2 of 40",
        ),
        ("[Warmup][Prompt][3/24] batch_size:1", "warming up, bucket 3 of 24"),
    ],
)
def test_a_start_is_measured_by_the_last_stage_in_its_log(log, stage):
    assert stage_in(log) == stage


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The replica llm-1 with an admitted engine, on a host without systemd, inside a job."""
    for name in ("RUN", "RUNS", "REPLICAS", "HOLDS", "JOBS"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    monkeypatch.setattr(job_runner, "_running", JobState("swap"))
    monkeypatch.setattr(process, "run", lambda *_: "")
    monkeypatch.setattr(systemd, "start_replica", lambda _: None)
    one, files = replica(fleet_of(), 1), ReplicaFiles("llm-1")
    start = EngineStart("now", one.current.release, time.time())
    files.save(replace(one, current=replace(one.current, since=1)))
    files.save_start(start)
    files.save_gate_state(GateState("now", Phase.SERVING, admitted=True))
    return SimpleNamespace(
        replica=one, files=files, start=start, job=lambda: store.load(JobState, paths.JOBS / "swap.json")
    )


@pytest.mark.parametrize(("listening", "phase"), [({20000}, "draining"), (set(), "stopping")])
def test_a_stop_names_its_replica_and_drains_only_an_engine_that_is_alive(host, monkeypatch, listening, phase):
    running = iter([True, True, False])
    monkeypatch.setattr(swap.systemd, "is_running", lambda _: next(running))
    monkeypatch.setattr(network, "listening", lambda: listening)
    swap._stop("llm-1")
    assert (host.job().replica, host.job().phase) == ("llm-1", phase)


def test_an_engine_that_has_crashed_is_not_said_to_drain(host):
    host.files.save_start(replace(host.start, closed=time.time(), asked=False))
    with pytest.raises(HostError, match="after the start_timeout"):
        swap._start(replace(host.replica, start_timeout=0.3))
    assert host.job().phase == "crashed"


def test_a_restored_release_is_not_blamed_for_the_exit_of_the_one_before(host):
    host.files.save_start(replace(host.start, release="refused", closed=1, ended=True, cause="out of memory"))
    job_runner.report("taking back")
    with pytest.raises(HostError, match="after the start_timeout"):
        swap._start(replace(host.replica, start_timeout=0.3), prefix="restoring: ")
    assert host.job().phase == "taking back"


def test_a_release_that_is_taken_back_keeps_the_reason_on_its_line(host, monkeypatch):
    running = iter([True, True, False])
    monkeypatch.setattr(systemd, "is_running", lambda _: next(running))
    monkeypatch.setattr(network, "listening", set)
    swap._stop("llm-1", "exact: wanted 391, got 381")
    assert (host.job().phase, host.job().detail) == ("taking back", "exact: wanted 391, got 381")
