"""Picks the errors out of the logs that Habana's libraries write to HABANA_LOGS.

A card works asynchronously, so the first error is often only in those logs, and Python's traceback names a later line.
The errors are appended to the engine's own log, where starts.py recognises them by `PREFIX`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

PREFIX = "HABANA_LOGS/"
DAY = 24 * 3600
MAX_ERROR_LENGTH = 400
# A record begins like [10:02:03.123456][PT_DEVMEM  ][critical], and the bridge puts its message on the next line.
RECORD = re.compile(r"^\[(?:[\d-]+ )?(\d\d):(\d\d):(\d\d\.\d+)\](.*(?:\n\[Rank:.*)?)", re.MULTILINE)
IS_ERROR = re.compile(r"(?:\[[^\]]*\])*?\[(?:error|critical) *\]", re.IGNORECASE)
THREAD = re.compile(r"\[[pt]id:\w+\]")


class HabanaError(NamedTuple):
    at: float
    file: str  # below HABANA_LOGS
    text: str

    def __str__(self) -> str:
        return f"{PREFIX}{self.file}: {self.text}"


def errors_in(file: str, content: str, modified: float) -> Iterator[HabanaError]:
    """Yield the errors in one log file, each with its estimated time.

    Records give only a time of day in an unknown zone, so the last record is taken to be from the file's mtime.
    """
    records = [(3600 * int(h) + 60 * int(m) + float(s), text) for h, m, s, text in RECORD.findall(content)]
    for clock, text in records:
        if IS_ERROR.match(text):
            age = max((records[-1][0] - clock + 1) % DAY - 1, 0)  # Threads may write a little out of order.
            yield HabanaError(modified - age, file, " ".join(THREAD.sub("", text).split())[:MAX_ERROR_LENGTH])
