"""Long work runs as a transient systemd unit, so that it goes on when the controller does not."""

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

_running: JobState | None = None  # in a job's own process


@change
def start(name: str, agent: str, request: str) -> None:
    launch(name, str(paths.AGENTS / agent), request)


def launch(name: str, agent: str, request: str) -> None:
    """A job of this name that is still running is left to finish: the caller follows that one."""
    if _is_loaded(name):
        if (job := store.load(JobState, _path(name))) and not job.done:
            return
        process.wait_for(lambda: not _is_loaded(name), 10)
    store.write(_call_path(name), request.encode(), mode=0o600)  # in memory, and gone once read: it may hold a secret
    store.save(_path(name), JobState(name, since=time.time()))
    process.run(
        *("systemd-run", "--quiet", "--collect", "--no-block", f"--unit={_unit(name)}"),
        # Ends before Docker does, so that a shutdown is not taken for a failure of the release.
        "--property=After=docker.service",
        *(sys.executable, "-I", "-S", agent, "job", name),
    )


def work(name: str) -> None:
    """Run the job's request and save its result. This is the command of the job's unit."""
    global _running
    request = _call_path(name).read_bytes()
    _call_path(name).unlink()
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


def own_name() -> str:
    return f"gaudi-job-{_running.name if _running else os.getpid()}"


@query
def read() -> Mapping[str, JobState]:
    return {job.name: _checked(job) for job in store.load_all(JobState, paths.JOBS)}


def _checked(job: JobState) -> JobState:
    """Return the job as failed if its unit has gone and left no result, as happens when it is killed."""
    if job.done or _is_loaded(job.name):
        return job
    job = store.load(JobState, _path(job.name)) or job
    lost = f"it ended with no result; read `journalctl -u {_unit(job.name)}`"
    return job if job.done else replace(job, done=True, error=lost)


def _is_loaded(name: str) -> bool:
    """Whether the job's unit is queued or running. systemd keeps a transient unit's file for exactly that long."""
    return Path("/run/systemd/transient", _unit(name)).exists()


def _unit(name: str) -> str:
    return f"gaudi-job-{name}.service"


def _path(name: str) -> Path:
    return paths.JOBS / f"{name}.json"


def _call_path(name: str) -> Path:
    return paths.JOBS / f"{name}.call"
