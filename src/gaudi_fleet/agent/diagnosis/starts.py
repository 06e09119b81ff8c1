"""Splits a log into the starts of an engine, and records for each the stage that it reached and its errors."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from . import habana
from .errors import ErrorReader, LoggedError
from .lines import LogLine
from .signatures import EVIDENCE, NOT_WARMED_UP, EngineStage

MAX_ERRORS = 200  # the most errors kept for one start; after a failure, every request logs another
# The lines that show that each stage has begun. All but those of the first and last stages come from a worker.
MARKERS = {
    EngineStage.STARTING: r"non-default args:|Initializing a V1 LLM engine|Resolved architecture",
    EngineStage.LOADING: r"Starting to load model|Loading \w+ checkpoint shards",
    EngineStage.CACHE: r"Loading model weights took|Model loading took",
    EngineStage.WARM_UP: r"Initializing cache engine took|\[Warmup\]|\w+ warmup processing",
    EngineStage.SERVING: (
        r'Application startup complete|\S+ - "POST \S+ HTTP/[\d.]+" \d|Engine \d+: Avg prompt throughput'
    ),
}
MARKER = re.compile("|".join(f"(?P<{stage.name}>{pattern})" for stage, pattern in MARKERS.items()))
# Every process that vLLM spawns logs some of these too, so they begin a new start only once the last one has ended.
LAUNCH = re.compile(
    r"Available plugins for|Platform plugin \w+ is|Automatically detected platform|vLLM API server vers"
)
STOP_REQUEST = ("[shutdown] API server: shutdown triggered", "Shutting down", "KeyboardInterrupt")
DUMP = "dump_input.py"  # This module of vLLM logs the configuration and the batch at level ERROR.
ANSWERED = re.compile(r'Application startup complete|" 200\b')


@dataclass
class LoggedStart:
    """What the log says of one start of the engine."""

    stage: EngineStage = EngineStage.UNKNOWN
    errors: list[tuple[EngineStage, LoggedError]] = field(default_factory=list)  # only those not recovered from
    evidence: deque[LogLine] = field(default_factory=lambda: deque(maxlen=100))  # lines that a signature may match
    habana_errors: list[LogLine] = field(default_factory=list)  # appended to the log once the engine had died
    last_line: int = 0  # the number of the last line that has any text
    compiling: bool = False  # True if a shape was compiled for a request
    stopped: bool = False  # True if it was told to stop before anything had failed
    failed: bool = False  # True once the failure has reached the engine core or the server
    launched: bool = False  # True once the server has logged its arguments
    readers: dict[str, ErrorReader] = field(default_factory=lambda: defaultdict(ErrorReader))

    def ends_before(self, line: LogLine) -> bool:
        """Whether this line belongs to the next start."""
        if self.launched and line.text.startswith("non-default args:"):
            return True
        if not (self.failed or self.stopped or self.stage is EngineStage.SERVING):
            return False
        marker = MARKER.match(line.text)
        return bool(LAUNCH.match(line.text) or (marker and marker.lastgroup == EngineStage.STARTING.name))

    def read(self, line: LogLine) -> None:
        if line.text.startswith(habana.PREFIX):
            self.habana_errors = [*self.habana_errors, line][:MAX_ERRORS]
            return
        self.last_line = line.number if line.text else self.last_line
        self.launched |= line.text.startswith("non-default args:")
        if line.text.startswith(STOP_REQUEST) and not any(_is_final(error) for _, error in self.errors):
            self.stopped = True
        if self.stopped:
            return  # Errors during a requested shutdown are not its cause.
        if marker := MARKER.match(line.text):
            self._advance(EngineStage[str(marker.lastgroup)], line)
        elif line.level == "WARNING":
            self.compiling |= NOT_WARMED_UP in line.text
        elif line.level not in ("INFO", "DEBUG") and not line.source.startswith(DUMP):  # A dump may quote anything.
            self._read_error_line(line)

    def _advance(self, stage: EngineStage, line: LogLine) -> None:
        """Record progress to this stage, and forget the errors that the engine has evidently recovered from."""
        order = list(EngineStage)
        self.stage = max(self.stage, stage, key=order.index)
        answered = stage is EngineStage.SERVING and ANSWERED.search(line.text)

        def is_recovered_from(error: LoggedError) -> bool:
            if error.announced or error.signal or _says_engine_is_dead(error):
                return False
            return bool(answered) or not error.fatal or error.line.process == line.process

        self.errors = [(when, error) for when, error in self.errors if not is_recovered_from(error)]
        if line.text.startswith("Application startup complete"):
            self.failed = False
            self.evidence.clear()
        elif stage is not EngineStage.SERVING or line.process:
            self.evidence = deque((each for each in self.evidence if each.process != line.process), maxlen=100)

    def _read_error_line(self, line: LogLine) -> None:
        # While the engine serves, an error of the API server concerns only one request.
        of_a_request = self.stage is EngineStage.SERVING and line.process.lower().startswith("apiserver")
        if not of_a_request and EVIDENCE.search(line.text):
            self.evidence.append(line)
        error = self.readers[line.process].read(line)
        if error is None or (of_a_request and not error.signal and not _says_engine_is_dead(error)):
            return
        if len(self.errors) < MAX_ERRORS:
            self.errors.append((self.stage, error))
        is_top_process = line.process.startswith(("APIServer", "EngineCore")) or not (line.process or self.launched)
        self.failed |= error.fatal and is_top_process


def read_starts(lines: Iterable[LogLine]) -> Iterator[LoggedStart]:
    """Yield each start in a log, and at least one. A truncated log may begin in the middle of its first start."""
    start = LoggedStart()
    for line in lines:
        if start.ends_before(line):
            yield start
            start = LoggedStart()
        start.read(line)
    yield start


def _is_final(error: LoggedError) -> bool:
    return error.fatal or _says_engine_is_dead(error)


def _says_engine_is_dead(error: LoggedError) -> bool:
    return error.messages[0].startswith("EngineDeadError")
