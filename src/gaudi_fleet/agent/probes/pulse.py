"""The short question between probes, which shows whether the probe before it has left the engine working."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..model.probes import Mode, Result, Suite, Verdict
from . import recall
from .builtin import embedding, health, needle, probe_for
from .failures import Broken, Failure, Refused, failure_of
from .http import ENGINE_LOG, Transport
from .probe import Trial
from .retries import settle, with_second_run


class Pulse:
    """Asks the short question. Any valid reply shows life, and the answer must be right once it has been right before.

    As for the watchdog, a wrong answer counts only if the probe that asks such questions blocks.
    """

    def __init__(self, transport: Transport, suite: Suite) -> None:
        chosen = {choice.name: choice for choice in suite.choices}
        like = chosen.get("embedding" if suite.subject.embedding else "needle")
        self._judged, self._was_right = like is not None and like.mode is Mode.BLOCK, False
        tokens = needle.answer_room(suite.subject, like.settings) if like and self._judged else health.TOKENS
        # Another probe's timeout may be too short for a cold graph, and would make a healthy engine count as hung.
        timeout = health.PROBE.with_defaults(chosen["health"].settings if "health" in chosen else {})["timeout"]
        self._trial = Trial(transport, suite.subject, {"timeout": timeout, "max_tokens": tokens})

    def take(self) -> Failure | None:
        """Why the engine is lost, or None if it still works."""
        try:
            if self._was_right:
                with_second_run(lambda: settle(self._ask))
            else:
                self._ask()
        except Exception as error:
            failure = failure_of(error)
            return failure if self._was_right or is_silence(failure) else None
        self._was_right = self._judged
        return None

    def _ask(self) -> None:
        if self._trial.subject.embedding:
            embedding.check(self._trial)
            return
        try:
            recall.ask(self._trial)
        except Refused as refusal:
            if not is_silence(refusal):
                # Without a chat template the API server refuses by itself, which shows nothing of the engine behind it.
                self._trial.post("/v1/completions", prompt=health.QUESTION, max_tokens=1)
            raise


def is_silence(failure: Failure | None) -> bool:
    """Whether a dead or hung engine could be the cause. Only a live one finds fault with a request."""
    return isinstance(failure, Broken) and not (isinstance(failure, Refused) and failure.status < 500)


def blame(result: Result, loss: Failure, culprits: Sequence[str]) -> Result:
    """The result of a probe after which the engine was lost. It blocks, whatever the probe's mode."""
    who = "this probe" if len(culprits) == 1 else f"one of {', '.join(culprits)}, which run at once,"
    if isinstance(loss, Broken):
        fixes = " or ".join(fix for name in culprits for fix in probe_for(name).kills_without)
        deed = f"killed or hung the engine{f', perhaps for want of {fixes}' if fixes else ''}: read its log"
    else:
        deed = "left the engine giving wrong answers"
    skip = f"`{culprits[0]}: off` skips it" if len(culprits) == 1 else "`off` skips a probe"
    own = f"{result.suspect}; and " if result.suspect not in ("", ENGINE_LOG) else ""
    suspect = f"{own}that {who} {deed}; {skip}"
    lost = replace(result, mode=Mode.BLOCK, verdict=Verdict.FAIL, suspect=suspect, figure=None, minor=False)
    if result.verdict is Verdict.PASS:
        return replace(lost, request=f"afterwards, {loss.request}", limit=loss.wanted, measured=loss.got)
    return replace(lost, measured=f"{result.measured}; a short question then got {loss.got}")
