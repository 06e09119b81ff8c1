"""Tests finding why an engine died from the logs of Intel's Habana software.

We wrote the samples from the source of Intel's PyTorch bridge. None is from a real card.
"""

import os
import time

import pytest

from gaudi_fleet.agent.diagnosis.cause import cause_of_death, explain
from gaudi_fleet.agent.host.habana_logs import ERRORS_KEPT, TAIL_BYTES, last_errors
from support.spec_project import write

FULL = (
    "[23:59:58.000001][PT_DEVMEM      ][critical][tid:1A] device_memory.cpp:1060\n"
    "[Rank:1] Allocation failed for size::469762048 (448)MB\n"
)
LATER = "[00:00:03.000001][SYN_API        ][error][tid:1A] synLaunch failed with synStatus 31\n"
ODD = "[00:00:04.000001][SYN_STREAM     ][error][tid:2B] queue 7 is odd\n"
SERVING = "INFO:     Application startup complete.\n"
EMPTY_TENSOR = f"{SERVING}RuntimeError: ValidateSyncInputTensors tensor_data is empty\n"


@pytest.fixture
def logged(tmp_path):
    def read(content, since=0):
        write(tmp_path / "1/pytorch_log.txt", content)
        return last_errors(tmp_path, since)

    return read


@pytest.mark.parametrize(
    ("log", "status", "killed", "ending"),
    [
        (EMPTY_TENSOR, "0", "", "RuntimeError: ValidateSync"),
        (f"{SERVING}KeyError: 'a'\n", "1", "", "KeyError"),
        (f"{SERVING}Fatal Python error: Segmentation fault\n", "139", "", "a process died of signal 11"),
        (SERVING, "137", "no step for 900 s", "its gate killed it"),
        (SERVING, "0", "", "status 0"),
    ],
)
def test_first_error_on_the_card_is_the_cause_however_the_engine_ended(logged, log, status, killed, ending):
    cause = cause_of_death(log + logged(FULL + LATER), status, killed)
    assert cause.startswith(ending)
    assert ", after HABANA_LOGS/1/pytorch_log.txt: [PT_DEVMEM ][critical] device_memory.cpp:1060 [Rank:1] All" in cause
    assert "; the card ran out of memory (PT_DEVMEM)" in cause


def test_explain_finds_the_same_cause_in_the_saved_log(logged):
    found = explain((EMPTY_TENSOR + logged(FULL)).splitlines())
    assert ("ValidateSync" in found.error, found.cause.startswith("the card ran out of memory")) == (True, True)


def test_unknown_error_is_quoted_once_and_only_where_the_cause_is_unknown(logged):
    errors = logged(ODD)
    assert cause_of_death(f"one\ntwo\n{errors}", "1") == f"status 1: one | two, after {errors.strip()}"
    assert cause_of_death(EMPTY_TENSOR + errors, "0") == cause_of_death(EMPTY_TENSOR, "0")


def test_errors_of_an_earlier_start_or_of_hours_ago_are_no_cause(logged):
    assert logged(FULL + LATER, since=time.time() + 60) == ""
    assert "PT_DEVMEM" not in logged(FULL.replace("23:59", "21:59") + LATER)


def test_only_the_first_errors_at_the_end_of_real_log_files_are_read(tmp_path, logged):
    folder = tmp_path / "1"
    write(folder / "dfa_log.txt", FULL)
    (folder / "link.log").symlink_to(folder / "dfa_log.txt")
    os.mkfifo(folder / "pipe.log")
    notices = "[00:00:01.000001][PT_DEVMEM][warning] no [error]\n" * (TAIL_BYTES // 40)
    many = "".join(f"[00:00:05.{number:06}][HCL][error] number {number // 2}\n" for number in range(100))
    found = logged(FULL.encode() + notices.encode() + b"\xff\n" + many.encode()).splitlines()
    assert [line.partition("] number ")[2] for line in found] == list(map(str, range(ERRORS_KEPT)))
