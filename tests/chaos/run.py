"""Runs a chaos test: starts simulated hosts, and runs gaudi-fleet commands on them under load and injected faults.

A schedule lists the commands and the faults. The history of events and the hosts' journals are saved in a folder.
"""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from chaos import clients, fleet, report
from chaos.checker.history import Command, Fault, Request
from chaos.nemesis import Nemesis
from chaos.operations import Operator
from chaos.schedule import BALANCERS, CONFIG, GAUDI, STATE, Schedule
from gaudi_fleet.errors import FleetError
from gaudi_fleet.lab.lab import Lab
from lab.rig import Rig
from lab.traffic import inside

FILES = {Request: "requests.jsonl", Command: "commands.jsonl", Fault: "faults.jsonl"}
THREADS = 300  # Enough for every request to hang until its client gives up.


def run(schedules: Sequence[Schedule], folder: Path) -> None:
    """Run these schedules one after another, for as long as the fleet converges after each."""
    folder.mkdir(parents=True)
    (folder / "schedule.txt").write_text("".join(f"{schedule}\n" for schedule in schedules))
    (folder / "setting.json").write_text(json.dumps(asdict(fleet.SETTING)))
    with _lab(folder) as rig, inside(rig.lab, THREADS) as pool:
        stop, record = threading.Event(), _recorder(folder)
        try:
            fleet.prepare(rig, schedules[0].replicas)
            load = clients.Clients(pool, {name: rig.lab.hosts[name].address for name in BALANCERS}, record)
            operator = Operator(rig, load, record)
            if operator.deploy().status != 0:
                return
            loading, nemesis = pool.submit(load.load, stop), Nemesis(rig, operator, record, stop)
            for schedule, following in zip(schedules, [*schedules[1:], None], strict=True):
                _play(schedule, operator, nemesis, pool)
                if following:
                    rig.set("gemma", replicas=following.replicas)
                if not operator.converge():
                    break
                _collect(rig, folder)
        finally:
            stop.set()
        loading.result()


def _play(schedule: Schedule, operator: Operator, nemesis: Nemesis, pool: ThreadPoolExecutor) -> None:
    operator.calm = False
    for each in schedule.rounds:
        print(f"seed {schedule.seed}, round {each.number}: {', '.join(map(str, each.operations))}", flush=True)
        lanes = [pool.submit(nemesis.follow, lane) for lane in each.lanes]
        time.sleep(each.pause)
        for operation in each.operations:
            operator.perform(operation)
        for lane in lanes:
            lane.result()
    time.sleep(fleet.TIMERS["lock_timeout"])  # A controller that was cut off may have left a lock.
    operator.calm = True


def _recorder(folder: Path) -> Callable[[Request | Command | Fault], None]:
    lock = threading.Lock()

    def record(event: Request | Command | Fault) -> None:
        with lock, (folder / FILES[type(event)]).open("a") as file:
            print(json.dumps(asdict(event)), file=file)
            if not isinstance(event, Request):
                print(f"  {report.line(event)}", flush=True)

    return record


@contextlib.contextmanager
def _lab(folder: Path) -> Iterator[Rig]:
    lab = Lab(folder / "project")
    lab.up(gaudi_hosts=len(GAUDI), balancers=len(BALANCERS), volumes=(STATE, CONFIG))
    try:
        subprocess.run(lab.command(["ip", "address", "add", f"{clients.ADDRESS}/24", "dev", "bridge0"]), check=True)
        rig = Rig(lab)
        try:
            yield rig
        finally:
            _collect(rig, folder)
    finally:
        lab.down()


def _collect(rig: Rig, folder: Path) -> None:
    """Keep the engines' records, and each host's journal. A host that is down has none to give."""
    (folder / "journals").mkdir(exist_ok=True)
    for host in GAUDI:
        with contextlib.suppress(OSError):
            shutil.copytree(rig.root(host) / fleet.RECORDS.lstrip("/"), folder / "engines" / host, dirs_exist_ok=True)
    for host in (*GAUDI, *BALANCERS):
        with contextlib.suppress(FleetError):
            journal = rig.run(host, "journalctl --utc --no-pager -o short-precise").stdout
            (folder / "journals" / f"{host}.log").write_text(journal)
