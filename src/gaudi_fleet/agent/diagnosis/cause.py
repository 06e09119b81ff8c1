"""Finds the root cause of an engine's failure in its log, and the remedy.

When one process of vLLM fails, all the others fail after it, so the end of a log rarely shows the cause. The root cause
is the first error of the failed start that the engine did not recover from, and that does not merely report another.
"""

from __future__ import annotations

import signal
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from ..text import last_lines
from . import habana
from .errors import LoggedError, died_of, signal_of
from .lines import LogLine, read_lines
from .signatures import NOT_WARMED_UP, SIGNATURES, EngineStage, Signature, recognise
from .starts import LoggedStart, read_starts

__all__ = ["SIGNATURES", "Explanation", "cause_of_death", "diagnose", "explain"]

NEARBY = 1000  # lines; a signature further back than this from a failure is no longer taken for its cause
# The functions in a traceback show the stage more reliably than the lines before it, which may be cut off or come from
# another rank. The first match wins, and serving is last because warm-up and profiling run the model too.
STAGE_FUNCTIONS = {
    EngineStage.LOADING: {"load_model", "load_weights", "initialize_model"},
    EngineStage.WARM_UP: {"compile_or_warm_up_model", "warmup_model"},
    EngineStage.CACHE: {"determine_available_memory", "initialize_kv_cache", "get_kv_cache_configs"},
    EngineStage.SERVING: {"execute_model", "sample_tokens", "run_busy_loop"},
}
KILLED = "by hand or by the kernel for lack of memory"
CRASH = ("native code crashed", "read HABANA_LOGS and the kernel log, and check that the driver suits the image")
SIGNALS = {
    signal.SIGKILL: (f"it was killed, {KILLED}", "see with journalctl -k whether the host ran out of memory"),
    signal.SIGBUS: (
        "shared memory ran out, or a mapped file was cut short",
        "check the size of /dev/shm, and the disk that holds the weights",
    ),
    signal.SIGILL: ("a library needs instructions that this CPU lacks", "use an image that is built for this host"),
    **dict.fromkeys(
        (signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
        ("something outside the engine told it to stop", "look in the journal for who stopped it"),
    ),
}
NOT_SHOWN = (
    "another process failed first, and this log does not show why",
    "get the whole log, with its standard error; if that has no more, read HABANA_LOGS and the kernel log",
)

StartOutcome = Literal["failed", "stopped", "serving", "unfinished", "unrecognised", "empty"]


@dataclass(frozen=True)
class Explanation:
    """The diagnosis of one start of an engine, from its log. Cause and remedy are empty for an unknown error."""

    outcome: StartOutcome
    stage: EngineStage = EngineStage.UNKNOWN
    error: str = ""  # in the engine's own words, with any advice that it gave
    cause: str = ""
    remedy: str = ""
    line: int | None = None
    process: str = ""
    start: int = 1  # which of the log's starts this is about
    starts: int = 1
    last_outcome: StartOutcome | None = None  # the outcome of the log's last start, if this is about an earlier one


def explain(log: Iterable[str]) -> Explanation:
    """Explain the last start that failed, or else the last one. The lines are read once, and few are kept."""
    failed = None
    last = Explanation("empty")
    for number, start in enumerate(read_starts(read_lines(log)), start=1):
        last = replace(_explain_start(start), start=number, starts=number)
        failed = last if last.outcome == "failed" else failed
    if failed is None or failed is last:
        return last
    return replace(failed, starts=last.starts, last_outcome=last.outcome)


def diagnose(log: str) -> str | None:
    """Return `cause: remedy` for the first signature that matches the text, or None. It also reads a kernel log."""
    signature = recognise(log)
    return f"{signature.cause}: {signature.remedy}" if signature else None


def cause_of_death(log: str, status: str, killed: str = "") -> str:
    """Say in one line what ended an engine, followed by the cause and remedy if we know them.

    `status` is the exit status or the name of the signal. If the gate (the health-check sidecar) killed the engine,
    `killed` is its reason.
    """
    *_, start = read_starts(read_lines(log.split("\n")))
    found, root, number = _explain_start(start), _root_error(start), signal_of(status)
    advice = f"{found.cause}: {found.remedy}" if found.cause else None
    if killed:
        ending = f"its gate killed it: {killed}"
        advice = advice or (diagnose(NOT_WARMED_UP) if start.compiling else None)
    elif root and (not number or (root[1].fatal and root[1].causes)):
        ending = found.error
    elif number == signal.SIGKILL:
        ending, advice = f"it was killed, {KILLED}", None if root else advice
    elif number:
        ending, advice = died_of("it", number), advice if advice and not root else ": ".join(_signal_advice(number))
    elif start.stopped:
        ending, advice = f"status {status}", ": ".join(_signal_advice(signal.SIGTERM))
    else:
        own_log = log.partition(f"\n{habana.PREFIX}")[0]
        ending = f"status {status}" if advice else f"status {status}: {last_lines(own_log, 2)}"
    if explained := _habana_cause(start, found):
        ending, advice = f"{ending}, after {explained.text}", f"{found.cause}: {found.remedy}"
    elif start.habana_errors and not found.cause:
        ending += f", after {start.habana_errors[0].text}"
    return f"{ending}; {advice}" if advice else ending


def _habana_cause(start: LoggedStart, found: Explanation) -> LogLine | None:
    """Return the error in Habana's logs that gave an explanation its cause, if one did."""
    known = ((line, recognise(line.text, found.stage)) for line in start.habana_errors)
    return next((line for line, signature in known if signature and signature.cause == found.cause), None)


def _explain_start(start: LoggedStart) -> Explanation:
    if root := _root_error(start):
        return _explain_error(start, *root)
    # Docker, the kernel and Habana's libraries report a failure in a line of their own, with no exception.
    evidence = [line for line in start.evidence if line.number > start.last_line - NEARBY]
    evidence += start.habana_errors
    if not start.stopped and (known := recognise("\n".join(line.text for line in evidence), start.stage)):
        line = next((each for each in evidence if recognise(each.text, start.stage) == known), evidence[-1])
        return Explanation(
            "failed", start.stage, line.text.strip(), known.cause, known.remedy, line.number, line.process
        )
    if start.stopped:
        return Explanation("stopped", start.stage)
    if start.stage is EngineStage.UNKNOWN:
        return Explanation("unrecognised" if start.last_line else "empty")
    return Explanation("serving" if start.stage is EngineStage.SERVING else "unfinished", start.stage)


def _root_error(start: LoggedStart) -> tuple[EngineStage, LoggedError] | None:
    """Return the first error that is a cause, preferring one that was not caught, with the stage in which it came."""

    def rank(error: LoggedError) -> tuple[bool, bool, bool]:
        # Of errors that give no reason, prefer one that names a dead process to vLLM's bare announcement of a failure.
        return not error.causes, not error.fatal, error.gives_no_reason and " died " not in error.messages[0]

    return None if start.stopped else min(start.errors, key=lambda each: rank(each[1]), default=None)


def _explain_error(start: LoggedStart, stage: EngineStage, error: LoggedError) -> Explanation:
    stage = next(
        (each for each, names in STAGE_FUNCTIONS.items() if any(_mentions(error, name) for name in names)), stage
    )
    text = _describe(error, start)
    if known := _signature(start, stage, error, text):
        cause, remedy = known.cause, known.remedy
    elif error.signal:
        cause, remedy = _signal_advice(error.signal)
    else:
        cause, remedy = ("", "") if error.causes else NOT_SHOWN
    return Explanation("failed", stage, text, cause, remedy, error.line.number, error.line.process)


def _mentions(error: LoggedError, function: str) -> bool:
    return function in error.functions or f"{function}(" in error.statement


def _describe(error: LoggedError, start: LoggedStart) -> str:
    """Quote an error. Of a chain of exceptions, give the first and the last, since either may explain it."""
    first, *later = dict.fromkeys(error.causes or error.messages)
    if error.statement and first == error.messages[0] and first.count(" ") < 2:  # such as a bare AssertionError
        first += f" at `{error.statement}`" + (f" ({error.location})" if error.location else "")
    if error.signal and first.startswith("a process "):
        # A crash is printed with no prefix. The engine core then says which worker has gone, though rarely why.
        named = (other.messages[0].partition(" died ") for _, other in start.errors if other is not error)
        first = first.replace("a process", next((who for who, died, _ in named if died), "a process"))
    return f"{first}, which led to {later[-1]}" if later else first


def _signature(start: LoggedStart, stage: EngineStage, error: LoggedError, text: str) -> Signature | None:
    """Match an error, together with the lines near it and Habana's own errors, against the known signatures.

    Later lines count only if the error is a known one or gives no reason. After an unknown error they are probably its
    effects, and would hide it.
    """
    own = "\n".join((*error.messages, text))
    end = error.line.number + (NEARBY if recognise(own, stage) or not error.causes else 0)
    nearby = [line.text for line in start.evidence if error.line.number - NEARBY < line.number <= end]
    return recognise("\n".join((*nearby, own, *(line.text for line in start.habana_errors))), stage)


def _signal_advice(number: int) -> tuple[str, str]:
    return SIGNALS.get(signal.Signals(number), CRASH)
