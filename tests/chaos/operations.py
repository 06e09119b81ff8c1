"""Plays the operator in a chaos run: edits the fleet file, runs commands, and records how each one ended."""

from __future__ import annotations

import contextlib
import json
import subprocess
import time
from collections.abc import Callable

import yaml

from chaos import fleet
from chaos.checker.history import STEADY_KEY, Command
from chaos.clients import Clients, secret
from chaos.schedule import Operation
from lab.rig import INVENTORY, Rig

DEADLINE = 150  # Seconds, for one command.
GOOD_IMAGES = ("v0.26.0", "v0.30.0")


class Operator:
    def __init__(self, rig: Rig, clients: Clients, record: Callable[[Command], None]) -> None:
        self._rig, self._clients, self._record = rig, clients, record
        self._keys = ["key-1"]  # All that there have been. Only the last is valid, beside the steady one.
        self._held: fleet.Replica | None = None  # For a whole host, its name is the host's and its port is 0.
        self._healed = False
        self.calm = True
        self.running: tuple[subprocess.Popen, float] | None = None  # A command that changes the fleet, and its start.
        self._write_keys()

    def perform(self, operation: Operation) -> None:
        getattr(self, operation.verb.replace("-", "_"))(*filter(None, [operation.argument]))

    def deploy(self) -> Command:
        return self._type("deploy", ["pyinfra", "-y", INVENTORY, "deploy.py", "--data", "insist=gemma"])

    def upgrade(self, bad_image: str = "") -> None:
        before = self._services()["gemma"]["image"]
        self._rig.set("gemma", image=bad_image or _other(before))
        self.deploy()
        if bad_image:
            self._rig.set("gemma", image=before)

    def rollback(self) -> None:
        self._cli("rollback", "gemma")
        self._rig.set("gemma", image=_other(self._services()["gemma"]["image"]))

    def scale(self, replicas: str) -> None:
        self._rig.set("gemma", replicas=int(replicas))
        self.deploy()

    def change_key(self) -> None:
        self._keys.append(f"key-{len(self._keys) + 1}")
        self._write_keys()
        self.deploy()

    def hold(self, what: str) -> None:
        host, _, one_replica = what.partition("/")
        replicas = fleet.replicas_near(self._rig, host) if one_replica else []
        self._held = held = replicas[0] if replicas else fleet.Replica(host, host, "", 0)
        self._cli("hold", held.name, "--reason", "the schedule says so", host=held.host, port=held.port)

    def unhold(self) -> None:
        if (held := self._held) and self._cli("unhold", held.name, host=held.host, port=held.port).status == 0:
            self._held = None

    def heal(self) -> None:
        self._cli("heal", "--after", "0")  # With any wait, one run may only note that a host is silent.
        self._healed = True

    def status(self) -> Command:
        return self._cli("status", "--json")

    def converge(self) -> bool:
        """Do what an operator does once the faults have ended, and return whether nothing seems left to do."""
        self.deploy()
        if self._held or self._healed:
            self.unhold()
            if self._healed:
                self.heal()
            self._held, self._healed = None, False
            self.deploy()  # This removes what made up for a held host.
        return [self._cli("plan", "--exit-code").status, self.status().status] == [0, 0]

    def _cli(self, verb: str, *arguments: str, **target: str | int) -> Command:
        return self._type(verb, ["gaudi-fleet", verb, INVENTORY, *arguments], **target)

    def _type(self, verb: str, argv: list[str], **target: str | int) -> Command:
        services, start, status = self._services(), time.time(), None
        started = self._rig.start(*argv)
        self.running = None if verb == "status" else (started.process, start)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = started.process.wait(DEADLINE)
        finally:
            self.running = None
            started.process.kill()
        end, output = time.time(), started.output
        replicas, images = ({name: each[key] for name, each in services.items()} for key in ("replicas", "image"))
        if status == 0 and verb in ("deploy", "status", "heal"):
            self._clients.census(replicas, self._keys if verb == "deploy" else ())
        facts = {"holds": _held_hosts(output) if verb == "status" else [], "calm": self.calm, "output": output}
        keys = [STEADY_KEY, self._keys[-1]]
        self._record(
            command := Command(verb, start, end, time.time(), status, replicas, images, keys, **target, **facts)
        )
        return command

    def _services(self) -> dict:
        return yaml.safe_load(self._rig.fleet_file.read_text())["services"]

    def _write_keys(self) -> None:
        files = [self._rig.fleet_file.with_name(f"{key}.key") for key in (STEADY_KEY, self._keys[-1])]
        for file in files:
            file.write_text(secret(file.stem))
        for service in self._services():
            self._rig.set(service, api_keys=[{"file": file.name} for file in files])


def _other(image: str) -> str:
    return GOOD_IMAGES[image == GOOD_IMAGES[0]]


def _held_hosts(output: str) -> list[str]:
    """Read the JSON of `status`, which shares the output with whatever went to stderr."""
    try:
        report, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
    except ValueError:
        return []
    return sorted({hold["host"] for hold in report.get("holds", ())})
