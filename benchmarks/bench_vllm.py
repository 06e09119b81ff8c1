"""Checks that `gaudi-fleet bench` and `vllm bench serve` agree, by running them in turns on a real CPU-only vLLM.

Run `make -C tests/engine install` first. Needs root, since the engine runs in the lab (a test fleet on this machine),
and a quiet machine, so that the engine keeps one pace.
Exits 1 if a median over the turns differs by more than 10%.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "engine")]
import cpu_lab  # noqa: E402

from gaudi_fleet.agent.paths import IN_MODEL  # noqa: E402
from gaudi_fleet.lab.lab import Lab  # noqa: E402

STREAMS, WORDS, TOKENS, TURNS, TOLERANCE = 4, 64, 48, 3, 0.10


def theirs(rig, replica, seed: int) -> tuple[dict[str, float], int]:
    """Run `vllm bench serve` in the engine's container. Return its figures under our names, and a prompt's tokens."""
    model = replica.record["current"]["suite"]["subject"]["model"]
    command = (
        f"vllm bench serve --backend openai-chat --endpoint /v1/chat/completions --host 127.0.0.1 --port {replica.port}"
        f" --model {model} --tokenizer {IN_MODEL} --dataset-name random --seed {seed}"
        f" --random-input-len {WORDS} --random-output-len {TOKENS} --num-prompts {STREAMS} --ignore-eos --temperature 0"
        " --save-result --result-dir /tmp --result-filename theirs.json"
    )
    rig.run(replica.host, f"docker exec {replica.container} {command}", timeout=900)
    result = json.loads(rig.run(replica.host, f"docker exec {replica.container} cat /tmp/theirs.json").stdout)
    assert result["completed"] == STREAMS, result
    figures = {
        "ttft_p50": result["median_ttft_ms"] / 1000,
        "decode_stream": 1000 / result["median_tpot_ms"],
        "throughput": result["output_throughput"],
    }
    return figures, round(result["total_input_tokens"] / STREAMS)


def ours(rig, replica, context: int, out: Path) -> dict[str, float]:
    load = f"--concurrency {STREAMS} --context {context} --output-tokens {TOKENS} --rounds 1".split()
    return rig.json("bench", replica.name, *load, "--out", str(out))["rows"][-1]


def take_turns(lab: Lab) -> list[tuple[dict[str, float], dict[str, float]]]:
    cpu_lab.use_real_engines(lab)
    rig = cpu_lab.CpuRig(lab)
    rig.converge({"recheck_interval": "1h"}, text={"allow_downtime": True})
    (replica,) = rig.replicas()
    rig.cli("hold", replica.name, "--reason", "benchmarks")
    turns = []
    for turn in range(TURNS):
        reference, context = theirs(rig, replica, seed=turn)  # A new seed keeps it out of the prefix cache.
        row = ours(rig, replica, context, lab.folder / f"turn{turn}")
        turns.append((row, reference))
        pairs = ", ".join(f"{name} {row[name]:.2f} to {value:.2f}" for name, value in reference.items())
        print(f"turn {turn + 1}, prompts of {context}, load average {os.getloadavg()[0]:.1f}: {pairs}", flush=True)
    return turns


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        lab.up(gaudi_hosts=1, balancers=1)
        try:
            turns = take_turns(lab)
        finally:
            lab.down()
    worst = 0.0
    for name in turns[0][1]:
        own, other = (statistics.median(figures[name] for figures in side) for side in zip(*turns, strict=True))
        worst = max(worst, abs(own / other - 1))
        print(f"{name}: bench {own:.2f}, vllm bench serve {other:.2f} ({own / other - 1:+.1%})")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
