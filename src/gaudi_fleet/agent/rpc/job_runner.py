"""Runs long work as a transient systemd unit, so that it continues if the controller dies.

Such a job keeps its progress and its result in a file under /run, which any controller can read.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from .. import paths, process, store
from ..errors import HostError, describe
from ..model.job import JobState
from . import calls
from .calls import change, query

TRANSIENT_UNITS = Path("/run/systemd/transient")

_running: JobState | None = None  # This is set only in a job's own process.


@change
def start(name: str, agent: str, request: str) -> None:
    """Start a job with the installed agent of this name. `request` comes from `Job.request`."""
    launch(name, str(paths.AGENTS / agent), request)


def launch(name: str, agent: str, request: str) -> None:
    """Start a job with the agent archive at this path.

    If one of this name is still running, the caller follows that one instead.
    """
    if _is_loaded(name):
        if not (store.find(JobState, _path(name)) or JobState(name)).done:
            return
        process.wait_for(lambda: not _is_loaded(name), 10)
    # The request may hold a secret, so it is kept in memory, under /run, and deleted once it is read.
    store.write(_request_path(name), request.encode(), mode=0o600)
    store.save(_path(name), JobState(name, since=time.time()))
    process.run(
        *("systemd-run", "--quiet", "--collect", "--no-block", f"--unit={_unit(name)}"),
        # The job must end before Docker does, so that a shutdown is not taken for a failure of the release.
        "--property=After=docker.service",
        *(sys.executable, "-I", "-S", agent, "job", name),
    )


def work(name: str) -> None:
    """Run the job's request and save its result. This is the command of the job's unit."""
    global _running
    request = _request_path(name).read_bytes()
    _request_path(name).unlink()
    _running = JobState(name)
    try:
        call, arguments = calls.parse(request)
        if not isinstance(call, calls.Job):
            raise HostError(f"{call.name} is not declared as a job")
        value = json.dumps(call.run(arguments))
        store.save(_path(name), replace(_running, done=True, value=value))
    except Exception as error:
        message, traceback = describe(error)
        store.save(_path(name), replace(_running, done=True, error=message, traceback=traceback))


def report(
    phase: str, detail: str = "", *, replica: str = "", timeout: float = 0, fraction: float | None = None
) -> None:
    """Save what the job is doing, for the controller to show. Outside a job, this does nothing."""
    global _running
    if _running is None:
        return
    since = _running.since if phase == _running.phase else time.time()
    new = replace(
        _running, phase=phase, detail=detail, since=since, replica=replica, timeout=timeout, fraction=fraction
    )
    if new != _running:
        _running = new
        with contextlib.suppress(OSError):  # The work matters more than the report of it.
            store.save(_path(new.name), new)


@contextlib.contextmanager
def reporting(phase: str, measure: Callable[[], tuple[str, float | None]]) -> Iterator[None]:
    """Report the detail and the fraction that `measure` returns, every second while the block runs."""
    import threading

    def keep_reporting() -> None:
        while not finished.wait(1):
            detail, fraction = measure()
            report(phase, detail, fraction=fraction)

    report(phase)
    finished, reporter = threading.Event(), threading.Thread(target=keep_reporting)
    reporter.start()
    try:
        yield
    finally:
        finished.set()
        reporter.join()


def container_name() -> str:
    """Return a name for this job's temporary container. Outside a job, the process id makes it unique."""
    return f"gaudi-job-{_running.name if _running else os.getpid()}"


@query
def read() -> Mapping[str, JobState]:
    """Return the state of every job since the host booted, by name."""
    # A job whose file is lost is known by its unit, and writes the file again with its next report.
    units = (unit.stem.removeprefix("gaudi-job-") for unit in TRANSIENT_UNITS.glob(_unit("*")))
    jobs = {name: JobState(name) for name in units} | {job.name: job for job in store.load_all(JobState, paths.JOBS)}
    return {name: _failed_if_gone(job) for name, job in jobs.items()}


def _failed_if_gone(job: JobState) -> JobState:
    """Return the job as failed if its unit has gone and left no result, as happens when it is killed."""
    if job.done or _is_loaded(job.name):
        return job
    job = store.find(JobState, _path(job.name)) or job
    lost = f"it ended with no result; read `journalctl -u {_unit(job.name)}`"
    return job if job.done else replace(job, done=True, error=lost)


def _is_loaded(name: str) -> bool:
    """Whether the job's unit is queued or running. systemd keeps a transient unit's file for exactly that long."""
    return (TRANSIENT_UNITS / _unit(name)).exists()


def _unit(name: str) -> str:
    return f"gaudi-job-{name}.service"


def _path(name: str) -> Path:
    return paths.JOBS / f"{name}.json"


def _request_path(name: str) -> Path:
    return paths.JOBS / f"{name}.call"
