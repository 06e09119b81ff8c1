"""Works out how far a starting engine has got, from its log. On real cards a start takes from minutes to an hour."""

from __future__ import annotations

import re
import time

from .. import process

READ_INTERVAL_SECONDS = 3
# Only numbers are taken from the log, which may hold anything.
STAGES = (
    (r"Starting to load model", "loading the weights"),
    (r"checkpoint shards[^|\n]*\| (\d+)/(\d+)", "loading the weights, shard {} of {}"),
    (r"Model loading took|Loading model weights took", "the weights are loaded"),
    (r"\[Warmup\]\[[^\]\n]*\]\[(\d+)/(\d+)\]", "warming up, bucket {} of {}"),
    (r"Prompt warmup processing[^\r\n]*?\| (\d+)/(\d+)", "warming up, prompt bucket {} of {}"),
    (r"Decode warmup processing[^\r\n]*?\| (\d+)/(\d+)", "warming up, decode bucket {} of {}"),
)


def stage_in(log: str) -> str | None:
    """Describe the last stage of a start that this piece of a log shows, if it shows any."""
    found = [(match.end(), text.format(*match.groups())) for each, text in STAGES for match in re.finditer(each, log)]
    return max(found)[1] if found else None


class StartProgress:
    """Follows the starts of one engine, and reads its journal no more often than a person needs."""

    def __init__(self) -> None:
        self._invocation, self._stage, self._read_at = "", "", 0.0

    def describe(self, invocation: str) -> str:
        now = time.monotonic()
        if invocation != self._invocation:
            self._invocation, self._stage, self._read_at = invocation, "waiting for vLLM to listen", now
        elif now - self._read_at >= READ_INTERVAL_SECONDS:
            log = process.attempt("journalctl", f"_SYSTEMD_INVOCATION_ID={invocation}", "-ao", "cat", "-n", "100")
            self._stage, self._read_at = stage_in(log.stdout) or self._stage, now
        return self._stage
