"""Carries out one step of a rolling update on this host: adds, replaces, restarts or removes one vLLM replica.

To replace one, it drains the old version, starts the new one and waits for its health checks, and restores the old one
on failure. A step is idempotent, because after a reboot it is run again from the start.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace
from pathlib import Path

from .. import paths, process, store
from ..drain import report_streams
from ..errors import HostError, describe
from ..host import network, systemd
from ..host.gate_client import read_view
from ..host.replica_files import ReplicaFiles
from ..host.start_progress import StartProgress
from ..model.replica import Phase, Replica
from ..model.swap import KEEP_THE_RELEASE, StepKind, SwapOrder, SwapOutcome
from ..rpc import job_runner
from ..rpc.calls import change, job
from ..text import count

EXITS_TO_GIVE_UP = 3  # A single exit can be a race for an internal port.


def job_name(replica: str) -> str:
    return f"swap-{replica}"


@job
def run(order: SwapOrder) -> SwapOutcome:
    """Carry out one step. A release that fails is reported in the outcome, and not raised."""
    # Save the order so that a reboot resumes it. A removal skips this, because it must work on a full disk.
    if order.kind is StepKind.RESTART:  # After a reboot, all that is left of it is to wait for the probes.
        store.save(_order_path(order), replace(order, kind=StepKind.RESUME))
    elif order.kind is not StepKind.REMOVE:
        store.save(_order_path(order), order)
    try:
        return _carry_out(order)
    finally:
        if not _shutting_down():
            _order_path(order).unlink(missing_ok=True)


def resume_all() -> None:
    """Start again the steps that a reboot interrupted. gaudi-resume.service runs this at boot."""
    archive = str(Path(__file__).parents[2])  # This may be the copy, if the agent itself is damaged.
    for order in store.load_all(SwapOrder, paths.SWAPS):
        job_runner.launch(job_name(order.name), archive, run.request(order))


def defer_to_next_boot(order: SwapOrder) -> None:
    """Switch a stopped replica to its new release, and save the step so that the next boot finishes it."""
    assert order.new is not None
    store.save(_order_path(order), order)
    _make_way(order, order.new)
    systemd.install_replica(order.new, order.units)


def cancel_deferred(order: SwapOrder) -> None:
    """Undo `defer_to_next_boot`, however far it has come."""
    if _order_path(order).exists():
        _order_path(order).unlink()
        _put_back(order)


@change
def forget_abandoned() -> None:
    """Delete the saved steps whose jobs were killed, so that a later boot does not resume them over newer work."""
    running = {job.name for job in job_runner.read().values() if not job.done}
    for order in store.load_all(SwapOrder, paths.SWAPS):
        if job_name(order.name) not in running:
            with contextlib.suppress(OSError):  # A disk that is read-only must not keep a hold from being made.
                _order_path(order).unlink()


def _carry_out(order: SwapOrder) -> SwapOutcome:
    old, new, cut = order.old, order.new, 0
    if new is None:
        return SwapOutcome(cut=_remove(order.name))
    files, failure = ReplicaFiles(new.name), order.failure
    if not failure:
        try:
            cut = _make_way(order, new)
            systemd.install_replica(new, order.units)
            _start(new)
            _await_balancers(new, order.balancers, order.retires)
        except (HostError, OSError) as error:
            failure = describe(error)[0]
    if failure:
        return replace(_undo(replace(order, failure=failure), new), cut=cut)

    admitted = replace(new.current, since=new.current.since or time.time())
    files.save(replace(new, current=admitted, must_pass=(), baseline=None))
    if old is not None and order.kind is StepKind.SURGE:
        cut = _remove(old.name)
    return SwapOutcome(cut=cut, warnings=files.phase()[1])


def _make_way(order: SwapOrder, new: Replica) -> int:
    """Stop the engine that a step replaces, if there is one, and return how many streams were cut."""
    files = ReplicaFiles(new.name)
    if order.kind is StepKind.SWAP and order.name != new.name:  # Its service has been renamed.
        return _remove(order.name)
    if order.kind is StepKind.SWAP:
        return _stop(new.name) if files.load().current.release != new.current.release else 0
    if order.kind not in KEEP_THE_RELEASE:
        return 0
    _end_back_off(files)
    # An engine that runs with no record of its start can never be admitted.
    return _stop(new.name) if order.kind is StepKind.RESTART or files.start() is None else 0


def _undo(order: SwapOrder, new: Replica) -> SwapOutcome:
    """Undo a failed step: restore the old release after a swap, or remove a replica that was new."""
    if _shutting_down():
        raise HostError("the host is shutting down, and will go on with this step when it is back")
    if order.kind is StepKind.RESUME and order.old and order.old.current.suite != new.current.suite:
        with contextlib.suppress(OSError):  # Restore the old probe settings, since the new ones may be what fails it.
            ReplicaFiles(new.name).save(order.old)
            ReplicaFiles(new.name).probe_again()
    if order.kind in KEEP_THE_RELEASE or (order.kind is StepKind.SWAP and order.old and order.old.is_lost):
        return SwapOutcome(order.failure)
    reason = order.failure.partition("\n")[0]
    job_runner.report("taking back", reason, replica=new.name)
    try:
        store.save(_order_path(order), order)
    except OSError as error:
        print(f"a reboot would try the new release again: {error}", flush=True)
    if order.kind is not StepKind.SWAP or order.old is None:
        _remove(new.name, reason)
        return SwapOutcome(order.failure)
    try:
        _put_back(order, reason)
        _start(order.old, prefix="restoring: ")
    except (HostError, OSError) as error:
        return SwapOutcome(order.failure, restore_failure=describe(error)[0])
    with contextlib.suppress(HostError):  # The old release is back, whether or not a balancer asks for it.
        _await_balancers(order.old, order.balancers)
    return SwapOutcome(order.failure)


def _put_back(order: SwapOrder, failure: str = "") -> None:
    """Stop the new engine of a swap, and install the old replica in its place."""
    old, new = order.old, order.new
    assert old is not None
    assert new is not None
    if new.name != old.name:
        _remove(new.name, failure)
        systemd.install_replica(old, order.old_units)
    elif ReplicaFiles(new.name).load().current.release != old.current.release:
        _stop(new.name, failure)
        ReplicaFiles(new.name).save(old)


def _start(replica: Replica, prefix: str = "") -> None:
    """Start the replica and wait until its gate opens. If it stays closed, raise HostError with the reason."""
    files = ReplicaFiles(replica.name)
    if _refusal(files):
        files.probe_again()
    # The gate may still be probing the previous release's dead engine. Ignore a failure that it reports for that one.
    before = files.start()
    replaced = before.invocation if before and before.release != replica.current.release else ""
    systemd.start_replica(replica.name)
    deadline, progress = time.monotonic() + replica.start_timeout, StartProgress()
    while True:
        start, (phase, detail) = files.start(), files.phase()
        if phase is Phase.SERVING:
            return
        if refusal := _refusal(files, ignored_start=replaced):
            raise HostError(refusal)
        is_ours = start is not None and start.release == replica.current.release
        if start and is_ours and start.exits - start.excused >= EXITS_TO_GIVE_UP:
            raise HostError(f"exited {start.exits} times in a row: {start.cause}")
        if time.monotonic() > deadline:
            last = f"; its last exit: {start.cause}" if start and is_ours and start.cause else ""
            raise HostError(f"still {phase.value} after the start_timeout of {replica.start_timeout:g} s{last}")
        if start and is_ours:  # Otherwise the phase is still that of the other release's engine.
            if phase is Phase.STARTING:
                stage = progress.describe(start.invocation)
                job_runner.report(f"{prefix}starting", stage, replica=replica.name, timeout=replica.start_timeout)
            elif start.closed is not None and not (start.asked or start.ended):  # Its unit is cleaning up after it.
                job_runner.report(f"{prefix}crashed", "finding the cause in its log", replica=replica.name)
            elif phase is not Phase.STOPPED:
                job_runner.report(prefix + phase.value, detail, replica=replica.name)
        time.sleep(process.POLL)


def _refusal(files: ReplicaFiles, ignored_start: str = "") -> str:
    """Return why the gate last refused the engine, or "".

    This reads the gate's own state, because the replica's phase changes when an engine dies during a probe.
    """
    state = files.gate_state()
    return state.detail if state and state.phase is Phase.FAILED and state.invocation != ignored_start else ""


def _await_balancers(replica: Replica, expected: int, needs_all: bool = False) -> None:
    """Wait until the balancers send traffic to the replica, since no other replica may be drained before then.

    Our balancers ask the gate only once they have connected to the engine. The step fails if none asks, or with
    `needs_all`, if any does not. If only some ask, the replica stays and serves those, and the controller counts it as
    unavailable.
    """

    def admitters() -> int:
        admitted = view.admitters if (view := read_view(replica)) else 0
        detail = f"admitted by {admitted} of {count(expected, 'balancer')}" if expected else "any balancers of yours"
        job_runner.report("joining", detail, replica=replica.name)
        return admitted

    opened = time.monotonic()
    joined = process.wait_for(lambda: admitters() >= expected, 2 * replica.timers.gate_expiry)
    if not joined and (not (admitted := admitters()) or needs_all):
        who = f"only {admitted} of {count(expected, 'balancer')}" if admitted else "no balancer"
        ports = f"{paths.engine_port(replica.slot)} and {paths.gate_port(replica.slot)}"
        raise HostError(f"it passed its probes, but {who} can reach it; open the ports {ports} to them")
    # A balancer that is counted sends traffic already: its health checks begin only once the gate's `ready` has let the
    # replica in. Give any other balancer one check interval. If the fleet has no balancers of its own, none can be
    # counted, so wait for the whole gate_expiry.
    least = replica.timers.check_interval if expected else replica.timers.gate_expiry
    time.sleep(max(opened + least - time.monotonic(), 0))


def _stop(name: str, failure: str = "") -> int:
    """Stop the engine, and return how many streams were cut. The unit drains itself, whoever stops it.

    `failure` is why a new release is being taken back, for the progress line.
    """
    files, unit = ReplicaFiles(name), paths.engine_unit(name)
    if not systemd.is_running(unit):
        return 0
    replica = files.load()
    port = paths.engine_port(replica.slot)
    # An engine that has crashed, or was never admitted, has no streams to wait for.
    drains = bool(replica.current.since) and port in network.listening()
    process.run("systemctl", "stop", "--no-block", unit)
    while systemd.is_running(unit):  # The unit's TimeoutStopSec is the deadline.
        if drains:
            report_streams([port], replica)
        else:
            job_runner.report("taking back" if failure else "stopping", failure, replica=name)
        time.sleep(2 * process.POLL)
    start = files.start()
    return start.cut if start else 0


def _end_back_off(files: ReplicaFiles) -> None:
    """Let a crashing engine start at once, since the operator may have repaired the cause."""
    if (start := files.start()) and start.exits >= EXITS_TO_GIVE_UP:
        if start.waiting or start.ended:
            _stop(files.name)
        files.save_start(replace(files.start() or start, exits=0, excused=0))


def _remove(name: str, failure: str = "") -> int:
    """Drain and uninstall a replica, and return how many streams were cut."""
    cut = _stop(name, failure) if ReplicaFiles(name).find() else 0
    systemd.uninstall_replica(name)
    return cut


def _shutting_down() -> bool:
    return systemd.system_state() == "stopping"


def _order_path(order: SwapOrder) -> Path:
    return paths.SWAPS / f"{order.name}.json"
