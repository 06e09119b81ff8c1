"""Defines and loads the records of a chaos run: client requests, vLLM processes, commands and injected faults.

All times are seconds of one clock, which the lab's hosts share.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

PROBE = "probe"  # The id of the request with which the fleet file's own blocking probe ends.
STEADY_KEY = "steady"  # This key is in every version of the fleet file,
STRANGER_KEY = "stranger"  # and this one in none.
CONTROLLER, CLIENTS, EVERYBODY = "controller", "clients", "everybody"  # Besides hosts, the peers in a partition.
PULSE_GAP = 1.0  # The longest between two records of a living engine.


class Span(NamedTuple):
    start: float
    end: float

    def overlaps(self, other: Span) -> bool:
        return self.start <= other.end and other.start <= self.end

    def has(self, moment: float) -> bool:
        return self.start <= moment <= self.end


class Violation(NamedTuple):
    at: float
    rule: str
    what: str


@dataclass(frozen=True)
class Setting:
    """What the fleet file says throughout a run."""

    balancers: list[str]
    models: dict[str, str]  # By service.
    max_unavailable: int
    timers: dict[str, float]  # The fleet's `timers`, with the services' `start_timeout` and `drain_timeout`.


@dataclass(frozen=True)
class Request:
    id: str
    service: str
    balancer: str
    key: str
    sent: float
    ended: float
    status: int  # 0 if no response began.
    error: str  # Empty if the whole answer came.

    @property
    def span(self) -> Span:
        return Span(self.sent, self.ended)


class Arrival(NamedTuple):
    """A request as an engine saw it."""

    at: float
    id: str
    wrong: bool  # True if the engine was giving wrong answers.


@dataclass(frozen=True, eq=False)
class Engine:
    """One engine process."""

    host: str
    port: int
    image: str
    service: str
    start: float
    end: float  # Its last sign of life.
    arrivals: list[Arrival]

    def __str__(self) -> str:
        return f"{self.service} at {self.host}:{self.port} ({self.image})"

    @property
    def slot(self) -> tuple[str, int]:
        """Its replica's place, which stays the same from one process to the next."""
        return self.host, self.port

    @property
    def life(self) -> Span:
        return Span(self.start, self.end + PULSE_GAP)

    @cached_property
    def probes(self) -> list[Arrival]:
        return [arrival for arrival in self.arrivals if arrival.id == PROBE]

    @cached_property
    def traffic(self) -> list[Arrival]:
        return [arrival for arrival in self.arrivals if arrival.id != PROBE]


@dataclass(frozen=True)
class Command:
    verb: str
    start: float
    end: float
    checked: float  # Until then the clients tried to reach every replica, and the operator did nothing more.
    status: int | None  # None if it did not end by itself.
    replicas: dict[str, int]  # What the fleet file asked for, by service.
    images: dict[str, str]
    keys: list[str]
    host: str = ""  # What a `hold` or an `unhold` names: a host, or the replica at one of its ports.
    port: int = 0
    holds: list[str] = field(default_factory=list)  # The hosts on which a `status` lists a hold.
    calm: bool = False  # True before the first fault and after the last.
    output: str = ""

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


@dataclass(frozen=True)
class Fault:
    kind: str
    start: float
    planted: float  # It took effect between `start` and this.
    end: float
    host: str = ""
    peer: str = ""
    service: str = ""  # If set, it concerns only this service's engines on the host.
    port: int = 0  # If set, it concerns only the engines at this port.
    detail: str = ""

    def __str__(self) -> str:
        return " ".join(
            str(word) for word in (self.kind, self.host, self.peer, self.service, self.port or "", self.detail) if word
        )

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


@dataclass(frozen=True, eq=False)
class History:
    setting: Setting
    requests: list[Request]
    engines: list[Engine]
    commands: list[Command]
    faults: list[Fault]

    def engines_of(self, service: str) -> list[Engine]:
        return [engine for engine in self.engines if engine.service == service]

    @cached_property
    def receivers(self) -> dict[str, Engine]:
        """The engine that got each request, by the request's id."""
        return {arrival.id: engine for engine in self.engines for arrival in engine.traffic}

    @cached_property
    def answers(self) -> dict[Engine, list[Request]]:
        """The requests that each engine answered in full."""
        found: dict[Engine, list[Request]] = {engine: [] for engine in self.engines}
        for request in self.requests:
            if not request.error and request.id in self.receivers:
                found[self.receivers[request.id]].append(request)
        return found

    def fewest_wanted(self, service: str, moment: float) -> int:
        """Return the lowest `replicas` that may be in force: a deploy that failed may or may not have changed it."""
        deploys = [each for each in self.commands if each.verb == "deploy" and each.start <= moment]
        done = max((n for n, each in enumerate(deploys) if each.status == 0 and each.end <= moment), default=0)
        return min((each.replicas[service] for each in deploys[done:]), default=0)


def load(folder: Path) -> History:
    setting = Setting(**json.loads((folder / "setting.json").read_text()))
    return History(
        setting,
        sorted((Request(**line) for line in _lines(folder / "requests.jsonl")), key=lambda request: request.sent),
        [_engine(setting, lines) for path in sorted(folder.glob("engines/*/*.jsonl")) if (lines := _lines(path))],
        [Command(**line) for line in _lines(folder / "commands.jsonl")],
        sorted((Fault(**line) for line in _lines(folder / "faults.jsonl")), key=lambda fault: fault.start),
    )


def _engine(setting: Setting, events: list[dict]) -> Engine:
    host, port, image = events[0]["fingerprint"].split("/")
    (service,) = (name for name, model in setting.models.items() if model == events[0]["model"])
    requests = [event for event in events if event["event"] == "request"]
    arrivals = [Arrival(event["at"], event["id"], "miss-needle" in event["faults"]) for event in requests]
    return Engine(host, int(port), image, service, events[0]["at"], events[-1]["at"], arrivals)


def _lines(path: Path) -> list[dict]:
    """Read a file of JSON lines. A last line with no end is one that its writer did not finish."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
