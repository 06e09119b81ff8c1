"""Checks that `gaudi-fleet bench` measures accurately at up to 1,024 streams, against a fake vLLM server's own log.

A busy fake falls behind its 50 tokens a second, so it logs when it wrote each answer's first and last token.
Exits 1 if bench is over 10% off without saying that the client was the limit. Arguments: numbers of streams.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support import standin

STREAMS, TOKENS, ROUNDS, TOLERANCE = (64, 256, 1024), 256, 2, 0.10
COMMAND = str(Path(sys.executable).with_name("gaudi-fleet"))
LOGGING_ENGINE = """
import sys, time
from engine.core import Core
from engine.main import main

async def decode(*args, untimed=Core.decode, **options):
    first = None
    async for due in untimed(*args, **options):
        yield due
        last = time.monotonic()
        first = first or last
    print("paced", first, last, flush=True)

Core.decode = decode
sys.exit(main())
"""


def measure(streams: int, folder: Path) -> tuple[dict, list[tuple[float, float]]]:
    """Return bench's figures after warm-up, and the engine's own times for the same requests."""
    standin.PROGRAM[-1] = LOGGING_ENGINE
    with standin.serving(folder) as engine:
        load = f"--concurrency {streams} --context 128 --output-tokens {TOKENS} --rounds {ROUNDS}".split()
        command = [COMMAND, "bench", "--url", engine.url, *load, "--out", str(folder / "run"), "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"bench failed at {streams} streams:\n{done.stdout}{done.stderr}")
        row = json.loads(done.stdout)["rows"][-1]
        logged = [line.split() for line in engine.log.splitlines() if line.startswith("paced")]
    return row, [(float(first), float(last)) for _, first, last in logged[-streams * ROUNDS :]]


def main() -> int:
    honest = True
    for streams in map(int, sys.argv[1:] or STREAMS):
        with tempfile.TemporaryDirectory() as folder:
            row, times = measure(streams, Path(folder))
        rounds = [times[start : start + streams] for start in range(0, len(times), streams)]
        decoding = sum(max(last for _, last in each) - min(first for first, _ in each) for each in rounds)
        kept = {
            "decode_stream": statistics.median((TOKENS - 1) / (last - first) for first, last in times),
            "decode_replica": len(times) * (TOKENS - 1) / decoding,
        }
        said = "; it says that the client was the limit" if row["client_limited"] else ""
        for name, real in kept.items():
            off = row[name] / real - 1
            honest &= abs(off) <= TOLERANCE or row["client_limited"]
            print(f"{streams} streams, {name}: bench {row[name]:,.1f}, stand-in {real:,.1f} ({off:+.1%}){said}")
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(not honest)


if __name__ == "__main__":
    sys.exit(main())
