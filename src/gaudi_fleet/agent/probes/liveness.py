"""Checks that vLLM still answers after each group of probes (test requests), to blame a crash on the right probe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..model.probes import Mode, Result, Suite, Verdict
from . import counters
from .builtin import health, needle, probe_for
from .failures import HttpError, InvalidReply, ProbeFailure, failure_of
from .http import ENGINE_LOG, Transport
from .probe import ProbeClient
from .recheck import QUESTIONS
from .retries import with_retries, with_second_run


class LivenessCheck:
    """Asks the engine one short question. Any valid reply shows that it is alive.

    Once the engine has answered correctly, it must go on doing so. As in `recheck`, a wrong answer counts only if
    the probe that asks this kind of question (needle, embedding or scoring) is a blocking one.
    """

    def __init__(self, transport: Transport, suite: Suite) -> None:
        chosen = {choice.name: choice for choice in suite.choices}
        name = "embedding" if suite.subject.embedding else "scoring" if suite.subject.scoring else "needle"
        similar_probe, self._question = chosen.get(name), QUESTIONS[name]
        self._judges_answers, self._was_right = similar_probe is not None and similar_probe.mode is Mode.BLOCK, False
        tokens = (
            needle.answer_tokens(suite.subject, similar_probe.settings)
            if similar_probe and self._judges_answers
            else health.TOKENS
        )
        # Another probe's timeout may be too short for a cold graph, and would make a healthy engine count as hung.
        given = chosen["health"].settings if "health" in chosen else {}
        timeout = health.PROBE.with_defaults(given, suite.subject)["timeout"]
        self._client = ProbeClient(transport, suite.subject, {"timeout": timeout, "max_tokens": tokens})

    def run(self) -> ProbeFailure | None:
        """Return the failure that shows the engine to be dead, hung or wrong, or None if it still works."""
        try:
            if self._was_right:
                with_second_run(lambda: with_retries(self._ask))
            else:
                self._ask()
        except Exception as error:
            failure = failure_of(error)
            return failure if self._was_right or may_be_dead(failure) else None
        self._was_right = self._judges_answers
        return None

    def _ask(self) -> None:
        try:
            self._question(self._client)
        except HttpError as error:
            if not may_be_dead(error):
                # The API server refused the request without asking the engine, as it does for a chat with no template.
                # Send one that reaches the engine.
                route = "/v1/completions" if self._client.subject.generates else "/pooling"
                self._client.post(route, **counters.SMALLEST_REQUESTS[route])
            raise


def may_be_dead(failure: ProbeFailure | None) -> bool:
    """Whether a dead or hung engine could cause this failure. A status below 500 comes only from a live server."""
    return isinstance(failure, InvalidReply) and not (isinstance(failure, HttpError) and failure.status < 500)


def blame(result: Result, loss: ProbeFailure, culprits: Sequence[str]) -> Result:
    """Rewrite a probe's result to say that the engine stopped working during it. It then blocks, whatever its mode.

    `culprits` names the probes that were running, and `loss` is the failure of the liveness check.
    """
    who = "this probe" if len(culprits) == 1 else f"one of {', '.join(culprits)}, which run at once,"
    if isinstance(loss, InvalidReply):
        fixes = " or ".join(fix for name in culprits for fix in probe_for(name).crashes_without)
        effect = f"killed or hung the engine{f', perhaps for want of {fixes}' if fixes else ''}: read its log"
    else:
        effect = "left the engine giving wrong answers"
    skip = f"`{culprits[0]}: off` skips it" if len(culprits) == 1 else "`off` skips a probe"
    own_suspect = f"{result.suspect}; and " if result.suspect not in ("", ENGINE_LOG) else ""
    suspect = f"{own_suspect}that {who} {effect}; {skip}"
    lost = replace(result, mode=Mode.BLOCK, verdict=Verdict.FAIL, suspect=suspect, figure=None, minor=False)
    if result.verdict is Verdict.PASS:
        return replace(lost, request=f"afterwards, {loss.request}", limit=loss.wanted, measured=loss.got)
    return replace(lost, measured=f"{result.measured}; a short question then got {loss.got}")
