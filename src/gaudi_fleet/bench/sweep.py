"""Runs a benchmark's sweep over context lengths and concurrencies.

It decides which rounds (batches of simultaneous requests) to send, and in what order. The caller supplies the function
that sends them.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from gaudi_fleet.agent.probes.load import Load, LoadRound, Sample
from gaudi_fleet.bench import context_limit
from gaudi_fleet.bench.findings import findings, is_past_saturation
from gaudi_fleet.bench.model import FORMAT, BenchTarget, Results, Row, Settings
from gaudi_fleet.bench.summary import row_of
from gaudi_fleet.errors import FleetError, InputError, Problem

Send = Callable[[Load], LoadRound]

CONCURRENCY = tuple(1 << power for power in range(11))
CONTEXTS = (128, 1024, 8192, 32768)
TOO_LONG = (400, 413, 422)
CALIBRATION = (16, 144)  # the lengths of the two calibration prompts, in words
UNIQUE_WORDS = 8  # This many words keep a prompt unique, however much of it is shared.
STILL_COLD = 1.5  # A round is still cold if it takes this many times as long as every later one.
MAX_COLD_ROUNDS = 3
HINTS = {401: "name its key with --api-key-env", 404: "check the URL and --model"}


class SweepListener(Protocol):
    """Receives a sweep's progress and its results so far."""

    def step(self, what: str, share_done: float) -> None: ...

    def save(self, results: Results) -> None: ...


class Sweep:
    """One run of the benchmark. `results` always holds every finished row, however `run` ends."""

    def __init__(self, send: Send, target: BenchTarget, settings: Settings, listener: SweepListener) -> None:
        self.send, self.target, self.settings, self.listener = send, target, settings, listener
        self.results = Results(FORMAT, time.time(), target, settings)
        self.contexts, self.concurrencies = settings.contexts or CONTEXTS, settings.concurrency or CONCURRENCY
        self.overhead, self.per_word = 0.0, 1.0  # the tokens of the chat template, and of a word
        self.accepted = 0  # the longest prompt so far

    def run(self) -> None:
        self._calibrate()
        refused = not all(self._measure_context(context) for context in self.contexts)
        if refused or self.settings.contexts is None:
            self._update(
                replace(self.results, limit=context_limit.find(self._refusal, self.accepted, self.target.context))
            )
        self._update(replace(self.results, complete=True))

    def _calibrate(self) -> None:
        """Measure the tokens that the chat template and a word take, since not every server has /tokenize."""
        self.listener.step("sizing the prompts", 0)
        short, long = (self._answered(self._ask(words)).prompt_tokens for words in CALIBRATION)
        if short and long and long > short:
            self.per_word = (long - short) / (CALIBRATION[1] - CALIBRATION[0])
            self.overhead = short - CALIBRATION[0] * self.per_word
        else:
            self._note("the server does not count tokens, so each prompt word and stream event counts as one token")
        self.accepted = long or CALIBRATION[1]
        if self._words(self.contexts[0]) < UNIQUE_WORDS:
            least = round(self.overhead + UNIQUE_WORDS * self.per_word)
            raise InputError(
                Problem(
                    "--context", f"{self.contexts[0]} leaves no room beside the chat template", f"use {least} or more"
                )
            )

    def _measure_context(self, context: int) -> bool:
        """Measure one context length at each concurrency. Return False if it is too long for the server."""
        words, tokens, timeout = self._words(context), self.settings.output_tokens, self.settings.timeout
        shared = min(round(words * self.settings.shared_prefix), words - UNIQUE_WORDS)
        load, warm = Load(self.target.model, 1, words, tokens, timeout, shared, random.getrandbits(48)), list[Row]()
        for streams in self.concurrencies:
            load = replace(load, streams=streams)
            first = self._round(context, load, "cold")
            reasons = [_too_long(sample, context) for sample in first.samples]
            if all(reasons):
                self._note(f"context {context:,} with {tokens} tokens of output was refused: {reasons[0]}")
                return False
            self._add(row_of(context, [first], warm=False, price=self.settings.price))
            if all(sample.error for sample in first.samples):
                self._answered(self._ask(CALIBRATION[0]))  # This ends the sweep if the server is gone.
                self._note(f"context {context:,} stopped at concurrency {streams}, where every request failed")
                break
            self.accepted = max(self.accepted, context)
            warm.append(self._warm(context, load, first))
            if self.settings.concurrency is None and is_past_saturation(warm, self.settings.latency_target):
                break
        return True

    def _warm(self, context: int, load: Load, first: LoadRound) -> Row:
        """Measure a load after its warm-up round. An early round that is still much slower counts as warm-up too."""
        cold, warm = [first], list[LoadRound]()
        while len(warm) < self.settings.rounds:
            warm.append(self._round(context, load, f"round {len(warm) + 1} of {self.settings.rounds}"))
            # A batch forms differently each time, so a second round can need another graph that is not compiled yet.
            slow = len(warm) > 1 and warm[0].seconds > STILL_COLD * max(each.seconds for each in warm[1:])
            if slow and len(warm) == self.settings.rounds and len(cold) < MAX_COLD_ROUNDS:
                cold.append(warm.pop(0))
        row = row_of(context, warm, warm=True, price=self.settings.price)
        self.results = replace(self.results, rows=self.results.rows[:-1])  # the cold row may have grown
        self._add(row_of(context, cold, warm=False, price=self.settings.price), row)
        return row

    def _round(self, context: int, load: Load, which: str) -> LoadRound:
        shapes = self.contexts.index(context) * len(self.concurrencies) + self.concurrencies.index(load.streams)
        share = shapes / (len(self.contexts) * len(self.concurrencies))
        self.listener.step(f"context {context:,} x {load.streams}, {which}", share)
        return self._send(load)

    def _send(self, load: Load) -> LoadRound:
        done = self.send(load)
        for note in dict.fromkeys(note for sample in done.samples for note in sample.notes):
            if note not in self.results.notes:
                self._note(note)
        return done

    def _refusal(self, tokens: int) -> str:
        """Send a prompt of this length, and return why it was too long, or "" if it was accepted."""
        self.listener.step(f"the longest prompt: trying {tokens:,} tokens", 1)
        sample = self._ask(self._words(tokens))
        if reason := _too_long(sample, tokens):
            return reason
        self._answered(sample, f"a prompt of {tokens:,} tokens")
        return ""

    def _ask(self, words: int) -> Sample:
        return self._send(Load(self.target.model, 1, words, 1, self.settings.timeout)).samples[0]

    def _answered(self, sample: Sample, request: str = "a short prompt") -> Sample:
        """Return the sample, or raise FleetError if its request failed."""
        if sample.error:
            hint = HINTS.get(sample.status, "check that it is up, and read its log")
            raise FleetError(Problem(self.target.name, f"{request} got {sample.error}", hint))
        return sample

    def _words(self, tokens: int) -> int:
        return round((tokens - self.overhead) / self.per_word)

    def _add(self, *rows: Row) -> None:
        rows = (*self.results.rows, *rows)
        self._update(replace(self.results, rows=rows, findings=findings(rows, self.settings.latency_target)))

    def _note(self, note: str) -> None:
        self._update(replace(self.results, notes=(*self.results.notes, note)))

    def _update(self, results: Results) -> None:
        self.results = results
        self.listener.save(results)


def _too_long(sample: Sample, tokens: int) -> str:
    """Return the evidence that the prompt was too long for the server, or "" if there is none."""
    if sample.prompt_tokens and sample.prompt_tokens < 0.9 * tokens - 16:
        return f"it silently cut the prompt to {sample.prompt_tokens:,} tokens"
    return sample.error if sample.status in TOO_LONG else ""
