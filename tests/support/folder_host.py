"""Fakes a deployed Gaudi host in a folder, for tests. Our real host-side code writes its files; no program is run."""

import base64
import errno
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from gaudi_fleet.agent import paths, process, store
from gaudi_fleet.agent.host import images, install, ledger, network, systemd, weights
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.jobs import hold, release
from gaudi_fleet.agent.model.file import File, digest, short_hash
from gaudi_fleet.agent.model.firewall import FirewallRecord
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.agent.model.job import Holder, JobState
from gaudi_fleet.agent.model.ledger import FileChoice, Ledger
from gaudi_fleet.agent.model.replica import EngineStart, GateState, Hold, Holds, Phase, Receipt
from gaudi_fleet.agent.model.survey import Fetched
from gaudi_fleet.agent.model.swap import StepKind, SwapOrder
from gaudi_fleet.agent.queries import replicas, status
from gaudi_fleet.agent.rpc import job_runner, lock
from gaudi_fleet.render.launch import launch_script
from gaudi_fleet.render.units import host_units, replica_units
from support.simulated import World, fleet_of, service

AGENT, ARCHIVE = "0123456789ab.pyz", b"an agent " * 9 + b"PK\x05\x06" + bytes(18)
FIXES = {"fixes/apply_all.py": b"print('apply every fix')\n", "fixes/one/fix.py": b"print('mend the engine')\n"}
SERVING, HELD, WRONG = "a-1", "a-2", "a-3"
PHASES = {SERVING: Phase.SERVING, HELD: Phase.HELD, WRONG: Phase.FAILED}
HOLDS = Holds((Hold("g1", HELD, "a fan is loud", "ops", 1.0),))


class FolderHost:
    """Three replicas of one release: one serves, one has passed its probes and is held, and one has failed them."""

    def __init__(self, root, monkeypatch):
        self.root, self._monkeypatch, self.commands, self.output = root, monkeypatch, [], {}
        plan = World.of(1).plan(fleet_of(service("a", 3, cards=2)))
        target = plan.services[0].target
        self.launch = launch_script(target.service.launch, target.release.image)
        fixes = short_hash({name: digest(content) for name, content in FIXES.items()})
        self.release = replace(target.release, weights=f"{root}/models/a/commit", files=fixes)
        self.replicas = {s.new.name: replace(s.new, current=replace(s.new.current, since=1)) for s in plan.steps}
        self._move_in()
        units = (*host_units(60), *(unit for each in self.replicas.values() for unit in replica_units(each)))
        secret = File(str(paths.CONFIG / "a.keys"), "".join(f"{digest(key)}\n" for key in (b"1", b"2")), 0o600)
        self.files = (*units, secret)
        self._deploy()

    def install_agent(self):
        install.put_agent.function("prod", AGENT, base64.b64encode(ARCHIVE).decode())

    def write_units(self):
        systemd.converge.function(AGENT, self.files, ())

    def stage(self):
        release.stage.function(self.release, self.launch, {n: base64.b64encode(c).decode() for n, c in FIXES.items()})
        store.save(images.record_of(self.release.image), ImageVersions(self.release.image))
        store.save(Path(self.release.weights, weights.COMPLETE), Fetched((FileChoice(),), 1))

    def survey(self):
        return status.quick_survey(is_balancer=False)

    def phases(self):
        return {each.replica.name: each.phase for each in replicas.read()}

    def all_files(self):
        return sorted(path for path in self.root.rglob("*") if path.is_symlink() or path.is_file())

    def cannot_write(self, *folders, error=errno.ENOSPC):
        """Have writes below these folders fail. On a full disk, a file can still be emptied."""

        def failing(function):
            def attempt(path, *args):
                if any(path.is_relative_to(folder) for folder in folders):
                    raise OSError(error, os.strerror(error))
                return function(path, *args)

            return attempt

        self._monkeypatch.setattr(store, "_write", failing(store._write))
        if error == errno.EROFS:
            access = os.access
            self._monkeypatch.setattr(os, "truncate", failing(os.truncate))
            self._monkeypatch.setattr(
                os, "access", lambda path, mode: access(path, mode) and not any(map(path.is_relative_to, folders))
            )

    def _move_in(self):
        patch = self._monkeypatch.setattr
        for name, path in vars(paths).items():
            if isinstance(path, Path):
                patch(paths, name, self.root / path.relative_to("/"))
        patch(paths, "COPIES", paths.CONFIG / "copies")
        patch(paths, "WRITTEN", paths.STATE / "written")
        patch(job_runner, "TRANSIENT_UNITS", self.root / "run/systemd/transient")
        patch(lock, "_held", None)
        patch(os, "fsync", lambda descriptor: None)
        patch(process, "attempt", self._attempt)
        patch(install, "with_bytecode", lambda archive: archive)
        patch(release, "_check", lambda *_: None)
        patch(replicas, "read_view", lambda replica: "an answer")
        listening = {paths.engine_port(each.slot) for each in self.replicas.values()}
        table = SimpleNamespace(listening=listening, connections=dict.fromkeys(listening, 0))
        patch(network, "TcpTable", lambda: table)
        patch(replicas, "TcpTable", lambda: table)

    def _attempt(self, *argv, **_):
        self.commands.append(argv)
        return subprocess.CompletedProcess(argv, 0, self.output.get(argv[:2], ""), "")

    def _deploy(self):
        paths.RUN.mkdir(parents=True)
        lock.take(Holder("ops", "deploy", 0, 45))
        lock._held[0].close()
        self.install_agent()
        self.stage()
        for name, replica in self.replicas.items():
            files, phase = ReplicaFiles(name), Phase.FAILED if name == WRONG else Phase.SERVING
            files.save(replica)
            files.save_start(EngineStart(name, self.release.id, 0))
            files.save_gate_state(GateState(name, Phase.SERVING, admitted=True))
            files.save_gate_state(GateState(name, phase, admitted=True))
            files.keep_receipt(Receipt(name, self.release.id, name, 0, 1, name != WRONG, ()))
        self.write_units()
        hold.put.function(HOLDS)
        ledger.write.function(Ledger(1))
        store.save(paths.FIREWALL_RECORD, FirewallRecord(listing="table inet gaudi_fleet { counter drop }"))
        store.save(paths.JOBS / "swap-a-1.json", JobState("swap-a-1", done=True))
        store.save(paths.SWAPS / "a-1.json", SwapOrder(StepKind.RESUME, *[self.replicas[SERVING]] * 2))
