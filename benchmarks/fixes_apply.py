"""Times how long `fixes/apply_all.py --profile` takes to patch fresh copies of vLLM and vllm-gaudi.

The time runs from the start of the interpreter to its exit.
Run `make -C tests/fixes install` first, and set VLLM_GAUDI_SRC to a vllm-gaudi checkout. Exits 1 over the budget.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gaudi_fleet.lab.standins import skeleton

ROOT = Path(__file__).resolve().parent.parent
BUDGET = 2.0
RUNS = 7


def seconds_to_apply(profile: str, vllm: Path, plugin: str | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        skeleton.write(root, profile)
        for package in [vllm, Path(plugin) / "vllm_gaudi"] if plugin else [vllm]:
            shutil.rmtree(root / package.name)
            shutil.copytree(package, root / package.name)
        command = [sys.executable, str(ROOT / "fixes" / "apply_all.py"), "--profile", profile, "--root", folder]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> int:
    plugin = os.environ.get("VLLM_GAUDI_SRC")
    print(f"vllm_gaudi: {plugin or 'the skeleton, which is far smaller; set VLLM_GAUDI_SRC for the real figure'}")
    medians = []
    for profile in ("v0.26.0", "v0.30.0"):
        vllm = ROOT / ".cache" / "fixes" / f"vllm-{profile[1:]}" / "vllm"
        if not vllm.is_dir():
            print(f"{vllm} is missing; run `make -C tests/fixes install`", file=sys.stderr)
            return 2
        times = [seconds_to_apply(profile, vllm, plugin) for _ in range(RUNS)]
        medians.append(statistics.median(times))
        print(f"{profile}: median {medians[-1]:.2f} s, slowest {max(times):.2f} s of {RUNS}; budget {BUDGET:.0f} s")
    return int(max(medians) >= BUDGET)


if __name__ == "__main__":
    sys.exit(main())
