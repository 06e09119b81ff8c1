"""Parses the lines of a vLLM log, and strips what Docker, the journal, Kubernetes or a terminal added to them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_LINE_LENGTH = 4000  # characters kept of a line; vLLM's longest advice has about 700, and its dumps have no limit

# Colours, also as syslog and `script` spell them, and control characters other than tab and carriage return.
UNPRINTABLE = re.compile(r"(?:\x1b|#033|\^\[)\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0a-\x0c\x0e-\x1f\x7f]")
PROCESS = re.compile(r"\(([A-Za-z][\w .=-]{0,40}) pid=\d+(?:, ip=[\d.]+)?\) ?")
LEVEL = r"(DEBUG|INFO|WARNING|ERROR|CRITICAL)"
VLLM_HEADER = re.compile(rf"{LEVEL} \d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)? \[?([\w./-]+:\d+)\] ?")
SHORT_HEADER = re.compile(rf"{LEVEL}(?::\s*| |$)()")  # uvicorn's
CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
TIME = rf"(?:\d{{4}}-\d\d-\d\d[T ]{CLOCK}(?:Z|[+-]\d\d:?\d\d)?|\w{{3}} [ \d]\d {CLOCK}|\[ *\d+\.\d+\])"
WRAPPERS = re.compile(
    "(?:"
    rf"(?:\w{{3}} )?{TIME}(?: [A-Z]{{3,4}})? \S+ (?:[\w.@-]+\[\d+\]|kernel): ?"  # journalctl and syslog
    rf"|\[?{TIME}\]?(?: std(?:out|err) [FP])?(?: |\t|$)"  # --timestamps, and the files of containerd
    r"|\[pod/\S+\] "  # kubectl logs --prefix
    r"|\w[\w.-]* +\| ?"  # docker compose logs
    r"|\[rank\d+\]: ?"  # torch.distributed
    ")*"
)


class LogLine(NamedTuple):
    """One line of a log, split into vLLM's prefixes and the message."""

    number: int  # counted from 1
    process: str  # such as APIServer or Worker_TP1; empty if the line names none
    level: str  # empty if the line did not go through a logger
    source: str  # the file and line of the logging call, which every line of one message repeats
    text: str  # with its indentation


def read_lines(saved: Iterable[str]) -> Iterator[LogLine]:
    """Parse a log one line at a time, so that its size does not matter."""
    for number, raw in enumerate(saved, start=1):
        text = UNPRINTABLE.sub("", _unwrap_json(raw)).replace("\N{NO-BREAK SPACE}", " ")  # Web pages add these.
        # A progress bar redraws itself after a carriage return, and another process may write in the middle of it.
        for part in text.rstrip("\r").split("\r"):
            yield _parse(number, part[:MAX_LINE_LENGTH].rstrip())


def _unwrap_json(raw: str) -> str:
    """Return the message in a record of Docker's json-file driver or `journalctl -o json`. Other lines are kept."""
    if not raw.startswith("{"):
        return raw
    try:
        record = json.loads(raw)
        message = record.get("log", record.get("MESSAGE", raw))
        # The journal writes a message that holds colours as a list of bytes.
        return bytes(message).decode(errors="replace") if isinstance(message, list) else str(message)
    except (ValueError, TypeError, RecursionError):
        return raw


def _parse(number: int, text: str) -> LogLine:
    """Split a line into its parts. vLLM's prefixes are searched for, so that an unknown wrapper cannot hide them."""
    process = ""
    if named := list(PROCESS.finditer(text)):
        process, text = named[-1][1], text[named[-1].end() :]
    header = VLLM_HEADER.search(text)
    if header is None:
        text = WRAPPERS.sub("", text, count=1)
        header = SHORT_HEADER.match(text)
    if header is None:
        return LogLine(number, process, "", "", text)
    return LogLine(number, process, header[1], header[2], text[header.end() :])
