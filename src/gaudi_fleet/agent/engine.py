"""The engine unit's three commands: ExecStart, ExecStop and ExecStopPost."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from . import paths, process, store
from .diagnosis.cause import cause_of_death
from .errors import HostError
from .host import containers, firewall, memory, network
from .host.cards import not_ready, read, without_verbs
from .host.drain import drain
from .host.replica_files import ReplicaFiles
from .model import cards
from .model.replica import EngineStart, Phase, Release, Replica
from .model.timers import SHUTDOWN_TIMEOUT
from .text import count

LONGEST_BACK_OFF = 600


def start(name: str) -> None:
    files = ReplicaFiles(name)
    replica, last = files.load(), files.start()
    this = EngineStart(os.environ["INVOCATION_ID"], replica.current.release, time.time())
    if last is not None:
        this = replace(this, restarts=last.restarts)
        if last.release == this.release:
            this = replace(this, exits=last.exits, excused=last.excused, cause=last.cause)

    pause = _pause(replica, this.exits)
    files.save_start(replace(this, waiting=f"{pause:.0f} s before it starts" if pause else "for its cards"))
    time.sleep(pause)

    release = store.load(Release, paths.RELEASES / this.release / "release.json")
    if release is None:
        raise HostError(f"release {this.release} is gone from {paths.RELEASES}; deploy again")
    firewall.load()
    _remove_container(name)
    mine = _wait_for_cards(files, replica, this)
    _rotate(containers.habana_logs(replica))
    files.save_start(replace(this, waiting="for the kernel to compact memory"))
    if why := memory.compact():
        print(f"starting without compacting memory: {why}", flush=True)

    files.save_start(this)
    os.execvp("docker", containers.engine_command(replica, release, mine))


def stop(name: str) -> None:
    """systemd runs this after an exit with status 0 too, and then has no main process to name."""
    _stop(ReplicaFiles(name), asked="MAINPID" in os.environ)


def clean_up(name: str) -> None:
    files = ReplicaFiles(name)
    _stop(files, asked=False)  # when the docker client is killed, systemd skips ExecStop and the engine lives on
    _remove_container(name)
    if (this := _this_start(files)) is None:
        return
    log = process.attempt("journalctl", f"_SYSTEMD_INVOCATION_ID={this.invocation}", "-o", "cat", "-n", "5000").stdout
    if not (this.asked and this.waiting):  # which has nothing to tell, and would hide the run before it
        with contextlib.suppress(OSError):  # a full disk must not hide that the engine has ended
            files.keep_log(this.invocation, log)
    if this.asked:
        files.save_start(replace(this, ended=True, exits=0, excused=0))
        return
    finding = files.finding_of(this)
    steady = finding.admitted and time.time() - this.at > LONGEST_BACK_OFF
    exits, excused = (1, 0) if steady else (this.exits + 1, this.excused)
    if memory.fragmentation_caused(log, since=this.at):
        # This is the host's fault, so it must not count against the release. It still lengthens the back-off.
        excused, log = excused + 1, f"{log}\n{memory.NO_CONTEXT}"
    cause = cause_of_death(log, os.environ.get("EXIT_STATUS", "unknown"), finding.killed)
    if finding.phase is Phase.FAILED and finding.detail:  # The probe that the engine died in is half of the story.
        cause += f"; its gate found {finding.detail.splitlines()[0]}"
    files.save_start(replace(this, ended=True, exits=exits, excused=excused, cause=cause, restarts=this.restarts + 1))


def _stop(files: ReplicaFiles, asked: bool) -> None:
    replica, this = files.load(), _this_start(files)
    if this is None or this.closed is not None:
        return
    this = replace(this, closed=time.time(), asked=asked)
    files.save_start(this)
    store.write(_closed_marker(replica), b"")
    if paths.engine_port(replica.slot) not in network.listening():
        process.attempt("docker", "kill", paths.container(replica.name))  # vLLM loses a SIGTERM while it starts
        return
    admitted = files.finding_of(this).admitted
    if cut := drain(replica) if admitted else 0:
        print(f"cutting {count(cut, 'stream')} at the drain_timeout of {replica.drain_timeout:g} s", flush=True)
        files.save_start(replace(this, cut=cut))
    grace = SHUTDOWN_TIMEOUT + 30 if admitted and not cut else 1
    process.attempt("docker", "stop", "-t", str(grace), paths.container(replica.name), timeout=grace + 30)


def _this_start(files: ReplicaFiles) -> EngineStart | None:
    this = files.start()
    return this if this is not None and this.invocation == os.environ["INVOCATION_ID"] else None


def _pause(replica: Replica, exits: int) -> float:
    """The back-off, which systemd 249 lacks; and nothing listens while a balancer may still trust an older start."""
    timers, marker = replica.timers, _closed_marker(replica)
    back_off = min(timers.restart_delay * 2.0 ** min(exits - 2, 20), LONGEST_BACK_OFF) if exits > 1 else 0
    if marker.exists():
        return max(back_off, timers.stale - max(time.time() - marker.stat().st_mtime, 0))
    return timers.stale if replica.current.since or replica.previous else 0  # the first start since a boot


def _closed_marker(replica: Replica) -> Path:
    """By slot, since balancers know ports and not names."""
    return paths.RUN / "closed" / str(replica.slot)


def _wait_for_cards(files: ReplicaFiles, replica: Replica, this: EngineStart) -> list[cards.Card]:
    """Wait until the replica's cards are operational and have their verbs devices, and return them.

    The driver takes half a minute to load, and a card resets whenever its process lets go. The verbs devices appear
    last, and a container gets only those that exist when it is created.
    """
    modules, timeout = replica.current.modules, replica.timers.card_timeout
    deadline = time.monotonic() + timeout
    while why := not_ready(found := read(), modules) or without_verbs(found, modules):
        if time.monotonic() > deadline:
            if not_ready(found, modules):
                raise HostError(f"{why} after {timeout:g} s; read the kernel log")
            if len(modules) > 1:
                raise HostError(f"{why} after {timeout:g} s; run `modprobe -a ib_uverbs habanalabs_ib`")
            break  # One card may do without collectives, so a replica that has been serving that way still starts.
        files.save_start(replace(this, waiting=f"for its cards: {why}"))
        time.sleep(0.5)
    by_module = {card.module: card for card in found}
    return [by_module[module] for module in modules]


def _remove_container(name: str) -> None:
    process.attempt("docker", "rm", "--force", paths.container(name))


def _rotate(folder: Path) -> None:
    """Keeps Habana's logs of the run before, and no older ones."""
    previous = folder.with_suffix(".previous")
    if folder.exists():
        shutil.rmtree(previous, ignore_errors=True)
        folder.rename(previous)
