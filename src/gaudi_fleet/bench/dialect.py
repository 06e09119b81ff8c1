"""Finds out which optional request parameters a server accepts, since servers other than vLLM refuse some."""

from __future__ import annotations

from dataclasses import replace

from gaudi_fleet.agent.probes.load import Load, LoadRound
from gaudi_fleet.agent.probes.timing import OPTIONAL, Dialect
from gaudi_fleet.bench.sweep import Send

BAD_REQUEST = (400, 422)
ERROR_EVENT = 200


class Negotiator:
    """Sends rounds, and drops a parameter only if every request fails with it and the round succeeds without it.

    Parameters are dropped only until a short answer and a long one have succeeded. Later failures are the server's,
    and are reported.
    """

    def __init__(self, send: Send) -> None:
        self._send = send
        self._left_out: tuple[str, ...] = ()
        self._longest_answered = 0  # the most output tokens that a successful round has asked for

    def __call__(self, load: Load) -> LoadRound:
        left_out = self._left_out
        first = done = self._try(load, left_out)
        while _failed(done):
            if (parameter := self._suspect(load, done, left_out)) is None:
                return first
            left_out = (*left_out, parameter)
            done = self._try(load, left_out)
        self._left_out, self._longest_answered = left_out, max(self._longest_answered, load.tokens)
        return done

    def _try(self, load: Load, left_out: tuple[str, ...]) -> LoadRound:
        return self._send(replace(load, dialect=Dialect(left_out)))

    def _suspect(self, load: Load, failed: LoadRound, left_out: tuple[str, ...]) -> str | None:
        """Return the parameter to drop next, or None if none could have caused the failure."""
        sample, remaining = failed.samples[0], [name for name in OPTIONAL if name not in left_out]
        if sample.status in BAD_REQUEST and not self._longest_answered:
            named = [name for name in remaining if name in sample.error]
            return next(iter(named or remaining), None)
        # Some parsers, such as that of gpt-oss, fail on the tokens that follow the end of the model's turn.
        if sample.status == ERROR_EVENT and load.tokens > self._longest_answered and "ignore_eos" in remaining:
            return "ignore_eos"
        return None


def _failed(done: LoadRound) -> bool:
    return all(sample.error for sample in done.samples)
