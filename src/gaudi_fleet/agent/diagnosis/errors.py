"""Assembles log lines into errors, and tells an error that causes a failure from one that only follows from it."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field

from .lines import MAX_LINE_LENGTH, LogLine

TRACEBACK = "Traceback (most recent call last):"
FRAME = re.compile(r'\s+File "(?:.*/)?([^"/]+)", line (\d+), in (\S+)')
EXCEPTION = re.compile(r"(?:[A-Za-z_]\w*\.)*((?:[A-Z]\w*)?(?:Error|Exception|Interrupt))(?:(:) ?(.*))?")
# At the end of a traceback, a class of any name is an exception.
ANY_CLASS = re.compile(r"(?:[A-Za-z_]\w*\.)*([A-Z][a-z]\w*)(?:(:) ?(.*))?")
CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
GROUP_MARGIN = re.compile(r"^ +[|+] ")  # Python draws this beside the members of an exception group
# What vLLM logs just before a traceback from which the engine does not recover.
ANNOUNCEMENT = re.compile(r"(?:WorkerProc|EngineCore) (?:hit an exception|encountered a fatal error|failed)")
# What Python and uvicorn log just before a traceback that does not stop the process.
HARMLESS = ("Exception ignored ", "Exception in ASGI application", "--- Logging error ---")
# Programs that end with one line and no traceback: argparse, Docker, and the steps of our launch script.
ONE_LINE_ERROR = re.compile(r"[\w.]+(?: serve)?: error: |docker: |this step failed with status |apply_all\.py: ")
NOT_A_CONTINUATION = re.compile(r"\S*Warning: |Process \S+:$|\[[A-Z]\d|\[Rank:")
PROGRESS_BAR = re.compile(r"\d%(?: Completed )?\|.*\]$")
# Errors that only say that another process, or an earlier step, has failed.
CONSEQUENCE = re.compile(
    r"(?i)see (?:root cause above|stack trace)|EngineDeadError|Executor failed|RuntimeError: cancelled|CancelledError"
    r"|Connection (?:closed|reset) by peer|BrokenPipeError|^EOFError|KeyboardInterrupt|^SystemExit|ExceptionGroup"
    r"|CalledProcessError|Error raised in subprocess|failed to be inspected|^Empty$|^TimeoutError$"
)
DEATH = re.compile(
    r"(?:Worker proc |RayWorkerProc |Engine core proc )(\S+) died unexpectedly(?: \(exit code: (-?\d+))?"
)
FAILED_CORE = re.compile(r"Failed core proc\(s\): \{'(\w+)': (-\d+)")
UNIT_EXIT = re.compile(r"Main process exited, code=(\w+), status=(\d+)|exited with code (\d+)$")
# What the kernel, a shell, Python, C++ and Habana's bridge print when a process dies of a signal.
SIGNAL_MESSAGES = {
    signal.SIGSEGV: r"Segfault encountered|Segmentation fault|segfault at [0-9a-f]+ ip",
    signal.SIGBUS: r"Bus error",
    signal.SIGILL: r"Illegal instruction",
    signal.SIGABRT: r"(?:Fatal Python error:|Received signal -) Aborted|Aborted +\(core |terminate called without",
    signal.SIGKILL: r"[Oo]ut of memory: Killed process|OOMKilled$|killed by the OOM killer|^Killed$|\d Killed  ",
}
UNCAUGHT_IN_CPP = "  what():"  # the message of an exception with which C++ aborts the process
ANY_SIGNAL_MESSAGE = re.compile("|".join(SIGNAL_MESSAGES.values()))


@dataclass
class LoggedError:
    """An error in a log: an exception with those that it was raised from, or the death of a process."""

    line: LogLine
    messages: list[str]  # the earliest first
    fatal: bool  # False if the process caught and logged it, and so may have gone on
    announced: bool = False  # True if vLLM itself said that the engine does not recover from it
    statement: str = ""  # the source line that raised the first exception
    location: str = ""  # its file and line
    functions: set[str] = field(default_factory=set)  # the name of every function in the tracebacks
    signal: int = 0  # the signal that ended the process, if one did
    gives_no_reason: bool = False  # True if it says that something failed, and not why

    @property
    def causes(self) -> list[str]:
        """The messages that give a reason, leaving out those that only report an earlier failure."""
        return [] if self.gives_no_reason else [message for message in self.messages if not CONSEQUENCE.search(message)]


class ErrorReader:
    """Assembles the errors of one process. Each process has its own, because their lines are interleaved in a log."""

    def __init__(self) -> None:
        self._announced = self._harmless = self._chained = self._in_traceback = False
        self._statement = self._location = ""
        self._functions: set[str] = set()
        self._last: LoggedError | None = None
        self._open: LogLine | None = None  # the line of an exception whose message may go on

    def read(self, line: LogLine) -> LoggedError | None:
        """Return the error that this line begins, if any. Later lines may still add to that error."""
        if PROGRESS_BAR.search(line.text):
            return None
        text = GROUP_MARGIN.sub("", line.text)
        if error := _process_death(line) or self._announcement(line):
            self._open = None
            return error
        if text.endswith(TRACEBACK):
            self._in_traceback, self._open, self._statement, self._location = True, None, "", ""
        elif text.startswith(CHAINED):
            self._chained, self._open = True, None
        elif text.startswith(HARMLESS):
            self._harmless, self._open = True, None
        elif frame := FRAME.match(text):
            self._in_traceback, self._open = True, None
            self._statement, self._location = "", f"{frame[1]}:{frame[2]}"
            self._functions.add(frame[3])
        elif raised := (ANY_CLASS if self._in_traceback else EXCEPTION).fullmatch(text) or EXCEPTION.fullmatch(text):
            return self._exception(line, raised)
        elif ONE_LINE_ERROR.match(text):
            self._last, self._open = LoggedError(line, [text], fatal=True), line
            return self._last
        elif self._last and self._continues(line):
            self._last.messages[-1] = f"{self._last.messages[-1]} {text.strip()}".rstrip()[:MAX_LINE_LENGTH]
        else:
            self._open = None
            if text.startswith(" ") and not (self._location and self._statement) and text.strip(" ^~"):
                self._statement = text.strip() if self._in_traceback or line.source else ""
        return None

    def _announcement(self, line: LogLine) -> LoggedError | None:
        if not ANNOUNCEMENT.match(line.text):
            return None
        self._announced, self._harmless, self._statement = True, False, ""
        return LoggedError(line, [line.text], fatal=True, announced=True, gives_no_reason=True)

    def _exception(self, line: LogLine, raised: re.Match[str]) -> LoggedError | None:
        message = f"{raised[1]}{raised[2] or ''} {raised[3] or ''}".rstrip()
        error = None
        if self._chained:
            if self._last:
                self._last.messages = [*self._last.messages[:4], message]
                self._last.functions |= self._functions
        elif self._harmless:
            self._last = None
        else:
            fatal = self._announced or not line.level
            error = LoggedError(
                line, [message], fatal, self._announced, self._statement, self._location, self._functions
            )
            self._last = error
        self._announced = self._harmless = self._chained = self._in_traceback = False
        self._statement, self._location, self._functions, self._open = "", "", set(), line
        return error

    def _continues(self, line: LogLine) -> bool:
        """Whether this line belongs to the message of the last exception, as pydantic's and transformers' do."""
        first = self._open
        if not first or not self._last or (line.level, line.source) != (first.level, first.source):
            return False
        if line.source:
            return True
        if NOT_A_CONTINUATION.search(line.text) or line.number > first.number + 20:
            return False
        # With no prefix at all, the next line could come from any process.
        return bool(line.process) or line.text.startswith(" ") or self._last.messages[-1].endswith(":")


def signal_of(status: str) -> int:
    """Return the signal in an exit status from systemd (KILL), a shell or Docker (137) or Python (-9), or else 0."""
    if f"SIG{status}" in signal.Signals.__members__:
        return signal.Signals[f"SIG{status}"]
    code = int(status) if re.fullmatch(r"-?\d{1,3}", status) else 0
    number = -code if code < 0 else code - 128
    return number if number in range(1, 32) else 0


def died_of(who: str, number: int) -> str:
    return f"{who} died of signal {number}, {signal.Signals(number).name} ({str(signal.strsignal(number)).lower()})"


def _process_death(line: LogLine) -> LoggedError | None:
    """Return an error if this line says that a process ended without a Python exception."""
    if died := DEATH.search(line.text) or FAILED_CORE.search(line.text):
        who, number = re.sub(r"^VllmWorker-", "worker ", died[1]), signal_of(died[2] or "")
    elif exited := UNIT_EXIT.search(line.text):
        who, number = "the engine", signal_of(exited[3] or f"{'' if exited[1] == 'exited' else '-'}{exited[2]}")
        if not number:
            return None
    elif line.text.startswith(UNCAUGHT_IN_CPP):
        message = line.text.removeprefix(UNCAUGHT_IN_CPP).strip()
        return LoggedError(
            line, [message, died_of(line.process or "a process", signal.SIGABRT)], True, signal=signal.SIGABRT
        )
    elif ANY_SIGNAL_MESSAGE.search(line.text) and not EXCEPTION.fullmatch(line.text):
        who = line.process or "a process"
        number = next(number for number, words in SIGNAL_MESSAGES.items() if re.search(words, line.text))
    else:
        return None
    if not number:
        return LoggedError(line, [f"{who} died unexpectedly"], fatal=True, announced=True, gives_no_reason=True)
    return LoggedError(line, [died_of(who, number)], fatal=True, signal=number)
