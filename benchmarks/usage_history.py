"""Measures the size and read time of a year of one host's token-usage records, with 50 API keys used every hour."""

import json
import tempfile
import time
from pathlib import Path

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.host import usage
from gaudi_fleet.agent.model.usage import DAY, HOUR

KEYS, REQUESTS_A_SECOND = 50, 10


def write_hour(start, lines):
    counts = {"requests": 1, "prompt_tokens": 1500, "cached_tokens": 1024, "output_tokens": 300}
    rows = ({"format": 1, "at": start + n % HOUR, "key": f"key-{n % KEYS}", **counts} for n in range(lines))
    name = time.strftime("%Y-%m-%dT%H-0.jsonl", time.gmtime(start))
    (paths.USAGE / "llm" / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return lines


def timed(work, *arguments):
    began = time.process_time()
    work(*arguments)
    return time.process_time() - began


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths.USAGE, now = Path(folder), int(time.time()) // HOUR * HOUR
        (paths.USAGE / "llm").mkdir()
        requests = sum(write_hour(start, KEYS) for start in range(now - 365 * DAY, now - 3 * HOUR, HOUR))
        usage.sum_up(now)
        requests += sum(write_hour(now - hours * HOUR, REQUESTS_A_SECOND * HOUR) for hours in (1, 2, 3))
        megabytes = sum(path.stat().st_size for path in paths.USAGE.glob("*/*")) / 1e6
        day, year, hourly = timed(usage.read, now - DAY, None), timed(usage.read, 0, None), timed(usage.sum_up, now)
        assert sum(each.requests for each in usage.read(0, None).services["llm"]) == requests
    print(f"usage after a year: {megabytes:.0f} MB; read in {day:.1f} s for a day and {year:.1f} s for the year")
    print(f"the hourly summing up: {hourly:.1f} s")


if __name__ == "__main__":
    main()
