"""Benchmarks the CPU time of one step of token sampling in vllm-gaudi, with our patches (`fixes/`) applied.

It samples sixteen rows at Gemma 4's vocabulary, through the real batch and sampler.

Run it with `.venv-fixes/bin/python`, after `make -C tests/fixes install`, with VLLM_GAUDI_SRC set to a vllm-gaudi
checkout. `--pack` measures another copy of `fixes/`, such as an earlier release's. Exits 1 over the budget.

There is no card here, so the host's share is the sum of two parts that can be timed apart from the card's:

- prepare: making the sampling metadata at the full vocabulary. All of it counts, and it ends with the uploads.
- issue: calling the sampler, whose tensors all lie on the card. It is timed at a vocabulary of 64, where the same
  operations run and their arithmetic is negligible. The script checks that they are the same.

Intel's bridge has a cost of its own for each operation and each uploaded byte, which only a card can show. Both are
therefore counted.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUDGET_MS = 2.0
ROWS, VOCABULARY, SMALL_VOCABULARY = 16, 262_144, 64
PROMPT, STEPS = 1000, 101
CASES: dict[str, dict[str, Any]] = {
    "plain": {},
    "seed": {"seed": 7},
    "logit_bias of 300": {"logit_bias": dict.fromkeys(range(300), 1.0)},
    "min_tokens, min_p": {"min_tokens": 1000, "min_p": 0.1, "stop_token_ids": [1, 2]},
    "penalties": {"frequency_penalty": 0.5, "repetition_penalty": 1.1},
}


class Sampling:
    """A batch of decodes that all have the same settings."""

    def __init__(self, vocabulary: int, settings: dict[str, Any]) -> None:
        import torch
        from selftest.cpu import hpu_is_cpu
        from vllm.sampling_params import SamplingParams
        from vllm.v1.sample.sampler import Sampler
        from vllm_gaudi.v1.worker.hpu_input_batch import CachedRequestState, InputBatch

        self.sampler, self.logits = Sampler(), torch.randn(ROWS, vocabulary)
        self.selection: list[tuple[str, list[int]]] = [(str(row), []) for row in range(ROWS)]
        with hpu_is_cpu():
            self.batch = InputBatch(ROWS, 2048, 2048, torch.device("cpu"), False, vocabulary, [128], [128])
            for req_id, output in self.selection:
                prompt = [token % vocabulary for token in range(PROMPT)]
                params = SamplingParams(max_tokens=1000, **settings)
                self.batch.add_request(CachedRequestState(req_id, prompt, [], params, None, [[0]], PROMPT - 1, output))
            self.batch.refresh_sampling_metadata()

    def prepare(self) -> Any:
        return self.batch.make_selective_sampling_metadata(self.selection, skip_copy=True)

    def step(self, *, sample: bool) -> float:
        """Return the milliseconds that one step spends in the sampler, or with `sample` false, in preparing for it."""
        logits = self.logits.clone() if sample else None
        start = time.process_time()
        metadata = self.prepare()
        if sample:
            start = time.process_time()
            self.sampler(logits, metadata)
        return (time.process_time() - start) * 1000

    def operations(self) -> list[str]:
        from selftest.operations import Operations

        logits, metadata = self.logits.clone(), self.prepare()
        with Operations() as operations:
            self.sampler(logits, metadata)
        return [call.partition("(")[0] for call in operations.graph()]

    def uploaded_bytes(self) -> int:
        import torch

        sizes = []

        class Uploads(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                if func is torch.Tensor.to:
                    sizes.append(args[0].nbytes)
                return func(*args, **(kwargs or {}))

        with Uploads():
            self.prepare()
        return sum(sizes)


def report(name: str, settings: dict[str, Any]) -> float:
    full, small = Sampling(VOCABULARY, settings), Sampling(SMALL_VOCABULARY, settings)
    operations = full.operations()
    if operations != small.operations():
        raise SystemExit(f"{name}: the sampler's operations depend on the vocabulary, so this method does not hold")
    prepare = statistics.median(full.step(sample=False) for _ in range(STEPS))
    issue = statistics.median(small.step(sample=True) for _ in range(STEPS))
    print(
        f"{name:18} host {prepare + issue:6.2f} ms = prepare {prepare:6.2f} + issue {issue:4.2f}; "
        f"{len(operations):3} operations, {full.uploaded_bytes():,} bytes uploaded"
    )
    return prepare + issue


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pack", type=Path, default=ROOT / "fixes")
    pack = parser.parse_args().pack
    vllm, plugin = ROOT / ".cache" / "fixes" / "vllm-0.26.0" / "vllm", os.environ.get("VLLM_GAUDI_SRC")
    if not plugin or not vllm.is_dir():
        parser.error("run `make -C tests/fixes install`, and set VLLM_GAUDI_SRC to a vllm-gaudi v0.26.0 checkout")

    with tempfile.TemporaryDirectory() as tree:
        for package in (vllm, Path(plugin) / "vllm_gaudi"):
            shutil.copytree(package, Path(tree) / package.name)
        command = [sys.executable, str(pack / "apply_all.py"), "--profile", "v0.26.0", "--root", tree]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        sys.path[:0] = [tree, str(ROOT / "fixes")]
        from selftest import cpu

        cpu.prepare()
        from vllm.v1.sample.ops import penalties

        penalties.PIN_MEMORY = False  # An older `fixes/` runs vLLM's penalties, and pinning memory needs a card.
        slowest = max([report(name, settings) for name, settings in CASES.items()])
    print(f"Median processor time of {STEPS} steps, on one thread; budget {BUDGET_MS:.0f} ms")
    return int(slowest >= BUDGET_MS)


if __name__ == "__main__":
    sys.exit(main())
