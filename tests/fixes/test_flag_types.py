"""Tests that our table of flag values, and the test cases of our flag validation, agree with vLLM's real parser."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from flag_types import TABLES

HERE = Path(__file__).parent
# In a process of its own, since building the parser fixes the platform for good.
ASK = """
import gc; gc.set_threshold(100_000)
import json, flag_cases, flag_types

parser = flag_types.real_parser()

def takes(arguments):
    try:
        parser.parse_args(arguments)
    except SystemExit:
        return False
    return True

cases = [(each, True) for each in flag_cases.TAKEN] + [(each, False) for each, _ in flag_cases.REFUSED]
cases += [(each, True) for each, _ in flag_cases.REFUSED_LATER]
print(json.dumps([flag_types.table_of(parser), [each for each, taken in cases if takes(each) != taken]]))
"""


@pytest.mark.upstream
def test_the_table_and_the_cases_agree_with_the_real_parser(trees, release):
    path = os.pathsep.join(map(str, (trees["stock"], HERE, HERE.parent / "support")))
    done = subprocess.run([sys.executable, "-c", ASK], env={**os.environ, "PYTHONPATH": path}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    table, disagreements = json.loads(done.stdout.splitlines()[-1])
    assert disagreements == []
    assert table == json.loads((TABLES / f"{release}.json").read_text())
