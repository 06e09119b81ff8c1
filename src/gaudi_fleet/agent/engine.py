"""Starts, drains, stops and cleans up a vLLM container, as the ExecStart, ExecStop and ExecStopPost of its unit.

Each start and stop is recorded in the replica's `EngineStart`. The gate (the engine's health-check sidecar) reads that
record to decide whether the engine may get traffic.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from . import paths, process
from .diagnosis.cause import cause_of_death
from .drain import drain
from .errors import HostError
from .host import cards, containers, deaths, firewall, habana_logs, memory, network, releases
from .host.replica_files import ReplicaFiles
from .model.cards import Card
from .model.death import Death
from .model.replica import EngineStart, Phase, Replica
from .model.timers import SHUTDOWN_TIMEOUT
from .text import count

MAX_BACK_OFF_SECONDS = 600


def start(name: str) -> None:
    """Wait out any back-off and wait for the cards, then replace this process with `docker run`."""
    files = ReplicaFiles(name)
    replica, last = files.load(), files.start()
    record = EngineStart(os.environ["INVOCATION_ID"], replica.current.release, time.time())
    if last is not None:
        record = replace(record, restarts=last.restarts)
        if last.release == record.release:
            record = replace(record, exits=last.exits, excused=last.excused, cause=last.cause)

    pause = _pause(replica, record.exits, last)
    files.delete_earlier_boots()
    files.save_start(replace(record, waiting=f"{pause:.0f} s before it starts" if pause else "for its cards"))
    time.sleep(pause)

    if replica.is_lost:
        raise HostError(f"{files.phase()[1]}; a deploy replaces the replica")
    faults, release = list(releases.damage(record.release)), releases.find(record.release)
    if faults or release is None:
        raise HostError(f"{', '.join(map(str, faults))}; a deploy mends it")
    firewall.load()
    _remove_container(name)
    own_cards = _wait_for_cards(files, replica, record)
    _rotate(containers.habana_logs(replica))
    files.save_start(replace(record, waiting="for the kernel to compact memory"))
    if why := memory.compact():
        print(f"starting without compacting memory: {why}", flush=True)

    files.save_start(record)
    os.execvp("docker", containers.engine_command(replica, release, own_cards))


def stop(name: str) -> None:
    """Drain and stop the engine.

    systemd also runs this after the engine has exited with status 0, and does not set MAINPID then.
    """
    _stop(ReplicaFiles(name), asked="MAINPID" in os.environ)


def clean_up(name: str) -> None:
    """Remove the container, keep the engine's log, and record why it ended."""
    files = ReplicaFiles(name)
    # If the docker client was killed, systemd skipped ExecStop and the engine is still running.
    _stop(files, asked=False)
    _remove_container(name)
    if (record := _record_of_this_start(files)) is None:
        return
    log = process.attempt("journalctl", f"_SYSTEMD_INVOCATION_ID={record.invocation}", "-o", "cat", "-n", "5000").stdout
    if not record.asked:
        log += habana_logs.last_errors(containers.habana_logs(files.load()), since=record.at)
    # A start that was stopped before its launch has an empty log, which would hide the previous one.
    if not (record.asked and record.waiting):
        with contextlib.suppress(OSError):  # A full disk must not hide that the engine has ended.
            files.keep_log(record.invocation, log)
    if record.asked:
        files.save_start(replace(record, ended=True, exits=0, excused=0))
        return
    gate_state = files.gate_state_of(record)
    ran_steadily = gate_state.admitted and time.time() - record.at > MAX_BACK_OFF_SECONDS
    exits, excused = (1, 0) if ran_steadily else (record.exits + 1, record.excused)
    if memory.fragmentation_caused(log, since=record.at):
        # This is the host's fault, so it must not count against the release. It still lengthens the back-off.
        excused, log = excused + 1, f"{log}\n{memory.NO_CONTEXT}"
    elif not record.waiting:  # A start that was never launched has not touched its cards.
        deaths.record(name, Death(time.time(), record.release, files.load().current.modules))
    cause = cause_of_death(log, os.environ.get("EXIT_STATUS", "unknown"), gate_state.killed)
    if gate_state.phase is Phase.FAILED and gate_state.detail:  # The probe during which it died is part of the cause.
        cause += f"; its gate found {gate_state.detail.splitlines()[0]}"
    files.save_start(
        replace(record, ended=True, exits=exits, excused=excused, cause=cause, restarts=record.restarts + 1)
    )


def _stop(files: ReplicaFiles, asked: bool) -> None:
    """Close the gate, wait for the requests in flight, and stop the container. A second call does nothing.

    No file that is lost or cannot be written may keep this from draining.
    """
    replica, record = files.load(), _record_of_this_start(files)
    if record is not None and record.closed is not None:
        return
    listens = paths.engine_port(replica.slot) in network.listening()
    if record is None and not listens:
        return
    record = record or EngineStart(os.environ["INVOCATION_ID"], replica.current.release, time.time())
    record = replace(record, closed=time.time(), asked=asked, died=not (asked or listens))
    with contextlib.suppress(OSError):  # A failed save erases the old record, which closes the gate too.
        files.save_start(record)
    with contextlib.suppress(OSError):  # `_pause` does not trust a marker that cannot be written.
        _closed_marker(replica).parent.mkdir(parents=True, exist_ok=True)
        _closed_marker(replica).touch()
    if not listens:
        process.attempt("docker", "kill", paths.container(replica.name))  # vLLM ignores SIGTERM while it starts.
        return
    # A release that has served before is drained in any case, since the gate's state may have been lost meanwhile.
    admitted = files.gate_state_of(record).admitted
    may_have_requests = admitted or (not record.waiting and (replica.current.since or replica.is_lost))
    if cut := drain(replica) if may_have_requests else 0:
        print(f"cutting {count(cut, 'stream')} at the drain_timeout of {replica.drain_timeout:g} s", flush=True)
        with contextlib.suppress(OSError):
            files.save_start(replace(record, cut=cut))
    grace = SHUTDOWN_TIMEOUT + 30 if admitted and not cut else 1
    process.attempt("docker", "stop", "-t", str(grace), paths.container(replica.name), timeout=grace + 30)


def _record_of_this_start(files: ReplicaFiles) -> EngineStart | None:
    """Return the stored start, if it belongs to the invocation of the unit that is running this command."""
    record = files.start()
    return record if record is not None and record.invocation == os.environ["INVOCATION_ID"] else None


def _pause(replica: Replica, exits: int, last: EngineStart | None) -> float:
    """Return how long to wait before starting.

    This is the restart back-off, which systemd 249 lacks. It also keeps a new, unprobed engine from listening while a
    balancer may still believe that the previous one is serving.
    """
    timers, marker = replica.timers, _closed_marker(replica)
    back_off = min(timers.restart_delay * 2.0 ** min(exits - 2, 20), MAX_BACK_OFF_SECONDS) if exits > 1 else 0
    if last is not None and (last.closed is None or not os.access(marker, os.W_OK)):
        return max(back_off, timers.gate_expiry)  # The last stop left no mark of its time.
    if marker.exists():
        return max(back_off, timers.gate_expiry - max(time.time() - marker.stat().st_mtime, 0))
    # There is no marker at the first start after a boot.
    return timers.gate_expiry if replica.current.since or replica.previous else 0


def _closed_marker(replica: Replica) -> Path:
    """Return the file whose age says when this slot's gate last closed. Balancers know ports, not replica names."""
    return paths.RUN / "closed" / str(replica.slot)


def _wait_for_cards(files: ReplicaFiles, replica: Replica, record: EngineStart) -> list[Card]:
    """Wait until the replica's cards are operational and have their verbs devices, and return them.

    The driver takes half a minute to load, and a card resets when its process releases it. The verbs devices appear
    last, and a container gets only those that exist when it is created.
    """
    modules, timeout = replica.current.modules, replica.timers.card_timeout
    deadline = time.monotonic() + timeout
    while why := cards.not_ready(found := cards.read(), modules) or cards.without_verbs(found, modules):
        if time.monotonic() > deadline:
            if cards.not_ready(found, modules):
                raise HostError(f"{why} after {timeout:g} s; read the kernel log")
            if len(modules) > 1:
                raise HostError(f"{why} after {timeout:g} s; run `modprobe -a ib_uverbs habanalabs_ib`")
            break  # One card may do without collectives, so a replica that has been serving that way still starts.
        files.save_start(replace(record, waiting=f"for its cards: {why}"))
        time.sleep(0.5)
    by_module = {card.module: card for card in found}
    return [by_module[module] for module in modules]


def _remove_container(name: str) -> None:
    process.attempt("docker", "rm", "--force", paths.container(name))


def _rotate(folder: Path) -> None:
    """Keep Habana's logs of the previous run, and delete older ones."""
    previous = folder.with_suffix(".previous")
    if folder.exists():
        shutil.rmtree(previous, ignore_errors=True)
        with contextlib.suppress(OSError):  # An engine must start on a disk that is read-only too.
            folder.rename(previous)
