"""Takes the lines of a vLLM log out of whatever saved them: Docker, the journal, Kubernetes or a terminal."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

LONGEST = 4000  # characters kept of a line; vLLM's longest advice has about 700, and its dumps have no limit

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


class Line(NamedTuple):
    number: int  # as an editor counts
    process: str  # such as APIServer or Worker_TP1; empty if the line names none
    level: str  # empty if the line did not go through a logger
    source: str  # the file and line of the logging call, which every line of one message repeats
    text: str  # with its indentation


def read_lines(saved: Iterable[str]) -> Iterator[Line]:
    """Parse a log one line at a time, so that its size does not matter."""
    for number, raw in enumerate(saved, start=1):
        text = UNPRINTABLE.sub("", _out_of_json(raw)).replace("\N{NO-BREAK SPACE}", " ")  # as a web page has them
        # A progress bar redraws itself after a carriage return, and another process may write in the middle of it.
        for part in text.rstrip("\r").split("\r"):
            yield _parse(number, part[:LONGEST].rstrip())


def _out_of_json(raw: str) -> str:
    """The message in a record of Docker's json-file driver or of `journalctl -o json`. Other lines stay as they are."""
    if not raw.startswith("{"):
        return raw
    try:
        record = json.loads(raw)
        message = record.get("log", record.get("MESSAGE", raw))
        # The journal writes a message that holds colours as a list of bytes.
        return bytes(message).decode(errors="replace") if isinstance(message, list) else str(message)
    except (ValueError, TypeError, RecursionError):
        return raw


def _parse(number: int, text: str) -> Line:
    """vLLM's own prefixes are searched for, so that they are found behind any wrapper, known or not."""
    process = ""
    if named := list(PROCESS.finditer(text)):
        process, text = named[-1][1], text[named[-1].end() :]
    header = VLLM_HEADER.search(text)
    if header is None:
        text = WRAPPERS.sub("", text, count=1)
        header = SHORT_HEADER.match(text)
    if header is None:
        return Line(number, process, "", "", text)
    return Line(number, process, header[1], header[2], text[header.end() :])
