"""Runs the acceptance checks of `gaudi-fleet qualify` in order, and saves the report after each."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from gaudi_fleet.agent.model.probes import Choice, Mode, Verdict
from gaudi_fleet.agent.probes.builtin import probe_for
from gaudi_fleet.agent.probes.stress.outcome import Outcome
from gaudi_fleet.agent.text import count, duration
from gaudi_fleet.bench import interrupts
from gaudi_fleet.errors import FleetError
from gaudi_fleet.qualify import speed
from gaudi_fleet.qualify.model import FORMAT, Candidate, Check, Finding, Grade, Report

BEFORE_THE_LOAD, AFTER_THE_LOAD = ("cards", "doctor"), ("stability", "starts")  # These need a host.
GENERATING = ("tool-calls", "logprob-lists", "sampler", "pauses", "soak", "seeds", "seeded-speed", "published-speed")
NAMES = (*BEFORE_THE_LOAD, "probes", *GENERATING, *AFTER_THE_LOAD)
PARAMETER_OF = {"pauses": "logit_bias", "seeds": "seed", "seeded-speed": "seed"}  # what each of these checks tests
SLICE_SECONDS = 30  # A soak is run in slices, so that it shows its progress and an interruption loses little.
GRADES = {True: Grade.PASS, False: Grade.FAIL, None: Grade.INFO}

Planned = tuple[str, Check | str]  # a check's name, and the check or else why it is skipped


class Checklist:
    """One qualification. `report` always holds every finished check, however `run` ends."""

    def __init__(
        self, candidate: Candidate, soak_seconds: float, say: Callable[[str], None], save: Callable[[Report], None]
    ) -> None:
        self._candidate, self._soak_seconds, self._say, self._save = candidate, soak_seconds, say, save
        self.report = Report(FORMAT, time.time(), candidate.target.name, candidate.target.model, candidate.versions)

    def run(self, only: Collection[str] = NAMES) -> None:
        planned, lost = [each for name in NAMES if name in only for each in self._checks(name)], ""
        self._save(self.report)
        for number, (name, check) in enumerate(planned, 1):
            if lost and name not in AFTER_THE_LOAD:
                check = lost
            elif lost and name == "stability" and not isinstance(check, str):
                check = partial(_unstable, check, lost)
            if isinstance(check, str):
                self._keep(Finding(name, Grade.SKIPPED, check))
                continue
            self._say(f"[{number}/{len(planned)}] {name}")
            if self._attempt(name, check).verdict is Grade.FAIL and not self._is_alive():
                lost = f"the engine gave no valid reply after {name}"
        failed = any(each.verdict is Grade.FAIL for each in self.report.checks)
        self.report = replace(self.report, complete=True, passed=not failed)
        self._save(self.report)

    def _checks(self, name: str) -> Iterator[Planned]:
        candidate, subject = self._candidate, self._candidate.suite.subject
        if name == "probes":
            for choice in candidate.suite.choices:
                if not probe_for(choice.name).by_default(subject):  # It is off by default only to keep starts short.
                    choice = replace(choice, mode=Mode.WARN)
                yield f"probe {choice.name}", "it is off" if choice.mode is Mode.OFF else partial(self._probe, choice)
        elif name not in GENERATING:
            yield name, candidate.host_checks.get(name, "it needs a host")
        elif not subject.generates:
            yield name, "the model serves embeddings or scores"
        elif name == "tool-calls" and not subject.tools:
            yield name, "no tool parser is known"
        elif PARAMETER_OF.get(name) in subject.unsupported:
            yield name, f"with these flags, vLLM has no {PARAMETER_OF[name]}"
        elif name == "published-speed":
            yield name, partial(speed.beside_published, candidate, self._say)
        else:
            yield name, self._soak if name == "soak" else partial(candidate.stress, name, 0)

    def _attempt(self, name: str, check: Check) -> Finding:
        began = time.monotonic()
        try:
            outcome = check()
        except interrupts.Interrupted:
            raise
        except FleetError as error:
            outcome = Outcome(False, str(error))
        finding = Finding(name, GRADES[outcome.passed], outcome.text, _since(began), outcome.figures)
        self._keep(finding)
        self._say(f"  {finding.verdict.value:5} {self.report.checks[-1].text}")
        return finding

    def _keep(self, finding: Finding) -> None:
        """Add a finding to the report, in place of any earlier one of its check."""
        others = (each for each in self.report.checks if each.check != finding.check)
        finding = replace(finding, text=self._candidate.redact(finding.text))
        self.report = replace(self.report, checks=(*others, finding))
        self._save(self.report)

    def _probe(self, choice: Choice) -> Outcome:
        (result,) = self._candidate.probe(replace(self._candidate.suite, choices=(choice,)))
        passed = result.verdict is Verdict.PASS
        return Outcome(passed, result.measured if passed else str(result).removeprefix(f"{choice.name}: "))

    def _is_alive(self) -> bool:
        """Whether the engine passes its health probe. Against a hung one, each check would wait out its timeout."""
        try:
            return bool(self._probe(Choice("health", Mode.BLOCK)).passed)
        except interrupts.Interrupted:
            raise
        except FleetError:
            return False

    def _soak(self) -> Outcome:
        began, totals = time.monotonic(), Counter[str]()
        while True:
            part = self._candidate.stress("soak", min(self._soak_seconds - _since(began), SLICE_SECONDS))
            totals.update({name: int(figure) for name, figure in part.figures.items()})
            text = _describe_soak(totals, _since(began)) + (f"; the first error: {part.text}" if part.text else "")
            if not part.passed or _since(began) >= self._soak_seconds:
                return Outcome(part.passed, text, dict(totals))
            self._keep(Finding("soak", Grade.INFO, f"unfinished: {text}", _since(began), dict(totals)))
            self._say(f"  {text}; {duration(self._soak_seconds - _since(began))} to go")


def _describe_soak(totals: Counter[str], seconds: float) -> str:
    restarts = count(totals["restarts"], "restart") if "restarts" in totals else "restarts not shown by /metrics"
    traffic = f"{totals['requests']:,} requests ({totals['seeded']:,} seeded, {totals['aborted']:,} aborted)"
    return f"{traffic} in {duration(seconds)} at saturation: {count(totals['errors'], 'error')}, {restarts}"


def _unstable(stability: Check, lost: str) -> Outcome:
    """Run the stability check on an engine that has stopped answering, and fail it even if the host saw no fault.

    An engine whose core has died takes some seconds to exit, and until then its host sees nothing wrong.
    """
    outcome = stability()
    return Outcome(False, f"{lost}; `gaudi-fleet logs` may say why") if outcome.passed else outcome


def _since(began: float) -> float:
    return round(time.monotonic() - began, 2)
