"""Runs the reproduce.py of each named patch, and writes the results to REPORT as JSON.

`apply_all.py --self-test` starts it as `python -m selftest.run REPORT ID...`, so only this subprocess imports vLLM.
"""

import gc
import json
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from selftest import Reproduction, cpu

PACK = Path(__file__).resolve().parent.parent


def results(fix_id: str) -> Iterator[dict[str, object]]:
    for name, each in runpy.run_path(str(PACK / fix_id / "reproduce.py")).items():
        if isinstance(each, Reproduction):
            status, detail = judge(each)
            yield {"id": fix_id, "name": name, "card_only": each.card_only, "status": status, "detail": detail}


def judge(reproduction: Reproduction) -> tuple[str, str]:
    try:
        observed = reproduction.observe()
        detail = repr(observed)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "vllm_gaudi":
            return "skipped", "vllm_gaudi is not installed"
        frame = traceback.extract_tb(error.__traceback__)[-1]
        observed = type(error).__name__
        detail = f"{observed}: {error} ({Path(frame.filename).name}:{frame.lineno})"
    if observed == reproduction.right:
        return "right", detail
    if observed == reproduction.wrong:
        return "wrong", detail
    return "error", f"{detail}, which is neither the known defect nor {reproduction.right!r}"


if __name__ == "__main__":
    gc.set_threshold(100_000)  # A quarter of the time to import vLLM goes to collections that find little.
    report, *ids = sys.argv[1:]
    cpu.prepare()
    Path(report).write_text(json.dumps([result for fix_id in ids for result in results(fix_id)]))
