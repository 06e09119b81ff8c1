"""Tests finding the root cause of a failure in a vLLM log.

The tests use real logs, as people save them, and short made-up ones in the same format.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gaudi_fleet.agent.diagnosis.cause import cause_of_death, explain
from gaudi_fleet.agent.diagnosis.signatures import EngineStage
from support import DATA

LOGS = DATA / "logs"
REAL = {
    "cache-too-small": (EngineStage.CACHE, "for more details.", "lower --max-model-len to 1024 or less"),
    "heads-not-divisible": (EngineStage.STARTING, "attention heads (9) must be divisible", "--tensor-parallel-size"),
    "context-too-long": (
        EngineStage.STARTING,
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1",
        "lower --max-model-len to 8192 or less",
    ),
    "tokenizer-offline": (EngineStage.STARTING, "LocalEntryNotFoundError: Cannot find", "--tokenizer a mounted folder"),
    "worker-segfault": (EngineStage.SERVING, "worker 1 died of signal 11, SIGSEGV", "HABANA_LOGS"),
}
SAVED_BY = {
    "a redirection": lambda line: line,
    "Windows": lambda line: f"{line}\r",
    "a web page": lambda line: line.replace(" ", "\N{NO-BREAK SPACE}"),
    "docker logs -t": lambda line: f"2026-01-05T09:02:00.123456789Z {line}",
    "docker's own file": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
    "docker compose": lambda line: f"vllm-1  | {line}",
    "journalctl": lambda line: f"Jan 05 09:02:00 node-a gaudi-engine-gemma-1[812]: {line}",
    "journalctl -o short-iso": lambda line: f"2026-01-05T09:02:00+0000 node-a docker[812]: {line}",
    "journalctl -o json": lambda line: json.dumps({"MESSAGE": list(f"\x1b[0m{line}".encode())}),
    "kubectl --prefix": lambda line: f"[pod/llm-0/vllm] 2026-01-05T09:02:00.1Z {line}",
    "containerd": lambda line: f"2026-01-05T09:02:00.1+01:00 stderr F {line}",
    "a terminal": lambda line: re.sub(r"(\(\w+ pid=\d+\)|ERROR|INFO)", "\x1b[1;36m\\1\x1b[0;0m", line),
    "syslog": lambda line: re.sub(r"(\(\w+ pid=\d+\))", r"#033[1;36m\1#033[0;0m", line),
    "a progress bar": lambda line: f"Fetching:  50%|#####     | 1/2 [00:01<00:01]\r{line}",
}
OUT_OF_MEMORY = "RuntimeError: [Rank:0] FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::536870912 (512)MB"
GAVE_UP = (
    "(APIServer pid=7) RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}"
)
UP = "(APIServer pid=7) INFO:     Application startup complete."


def real(name):
    return (LOGS / f"{name}.log").read_bytes().decode().removesuffix("\n").split("\n")


def healthy():
    lines = real("worker-segfault")
    return lines[: next(index for index, line in enumerate(lines) if "Segfault" in line)]


def logged(process, *texts, level="ERROR"):
    return [f"({process} pid=90) {level} 01-05 09:02:00 [core.py:1330] {text}" for text in texts]


def raised(function, statement, exception):
    frame = f'  File "/usr/lib/vllm/llama.py", line 148, in {function}'
    return ["Traceback (most recent call last):", frame, f"    {statement}", "    ^^^^^^", exception]


def death(lines, status="1"):
    return cause_of_death("\n".join(lines), status)


@pytest.mark.parametrize("name", REAL)
def test_a_real_log_gives_its_stage_its_error_whole_and_a_remedy(name):
    stage, error, remedy = REAL[name]
    found = explain(real(name))
    assert (found.outcome, found.stage, found.starts) == ("failed", stage, 1)
    assert error in found.error
    assert remedy in found.remedy
    assert death(real(name)) == f"{found.error}; {found.cause}: {found.remedy}"


@pytest.mark.parametrize("way", SAVED_BY)
def test_the_way_in_which_a_log_was_saved_changes_nothing(way):
    for lines in (*map(real, REAL), healthy(), raised("<module>", "import x", "KeyError: 'x'")):
        found, clean = explain(map(SAVED_BY[way], lines)), explain(lines)
        assert (found.outcome, found.error, found.remedy) == (clean.outcome, clean.error, clean.remedy)
        assert found.line == clean.line


@pytest.mark.parametrize("first", REAL)
def test_of_several_starts_the_last_that_failed_is_explained(first):
    for second in REAL:
        found = explain(real(first) + real(second))
        assert (found.start, found.starts, found.error) == (2, 2, explain(real(second)).error)
    found = explain(real(first) + healthy())
    assert (found.start, found.starts, found.last_outcome) == (1, 2, "serving")
    assert found.error == explain(real(first)).error


def test_a_start_that_fails_before_its_banner_is_told_from_the_one_before():
    plugins = real("cache-too-small")[:3]
    failure = raised("<module>", "from x import y", "ImportError: cannot import name 'PixtralRotaryEmbedding' from 'x'")
    for before in (healthy(), real("cache-too-small"), [*plugins, *raised("f", "g()", "KeyError: 1")]):
        found = explain([*before, *plugins, *failure])
        assert (found.start, found.remedy) == (2, "build the image with transformers 5.14.1")


def test_an_error_with_no_message_gets_its_statement_even_between_the_lines_of_other_ranks():
    one = logged("Worker_TP1", "WorkerProc failed to start.", *raised("__init__", "assert a == b", "AssertionError"))
    two = logged("Worker_TP2", "WorkerProc failed to start.", *raised("other", "f()", "RuntimeError: later"))
    mixed = [line for pair in zip(one, two, strict=True) for line in pair]
    assert death([*mixed, GAVE_UP]) == "AssertionError at `assert a == b` (llama.py:148)"


def test_a_rank_that_only_lost_its_peer_is_not_the_cause_even_if_it_logs_first():
    peer = logged("Worker_TP0", "WorkerProc hit an exception.", "RuntimeError: Connection closed by peer [127.0.0.1]")
    cause = logged("Worker_TP1", "WorkerProc hit an exception.", "IndexError: list index out of range")
    assert explain([UP, *peer, *cause]).process == "Worker_TP1"


def test_a_chain_of_exceptions_gives_its_first_and_its_last():
    lines = [
        *raised("lookup", "return table[key]", "KeyError: 'laguna'"),
        "",
        "During handling of the above exception, another exception occurred:",
        "",
        *raised("load", "raise ValueError(", "ValueError: Transformers does not recognize this architecture."),
        "",
        "You can update it.",
    ]
    found = explain(f"(APIServer pid=7) {line}" for line in lines)
    assert found.error == (
        "KeyError: 'laguna' at `return table[key]` (llama.py:148), which led to "
        "ValueError: Transformers does not recognize this architecture. You can update it."
    )


def test_the_error_inside_a_failed_inspection_of_the_model_is_found():
    inner = raised("<module>", "import timm", "ModuleNotFoundError: No module named 'timm'")
    lines = [
        *logged("APIServer", *raised("run", "check()", "subprocess.CalledProcessError: Command returned 1.")),
        *logged("APIServer", "The above exception was the direct cause of the following exception:"),
        *logged("APIServer", *raised("run", "raise", "RuntimeError: Error raised in subprocess:"), *inner),
        "(APIServer pid=7) pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig",
        "(APIServer pid=7)   Value error, Model architectures ['X'] failed to be inspected. Please check the logs.",
    ]
    assert explain(lines).error == "ModuleNotFoundError: No module named 'timm'"


@pytest.mark.parametrize(
    ("function", "marker", "remedy"),
    [
        ("load_model", "Starting to load model /m...", "more cards, or a smaller type"),
        ("determine_available_memory", "Loading model weights took 14 GB", "lower --gpu-memory-utilization or"),
        ("warmup_model", "[Warmup][Prompt][1/9] batch_size:1", "raise VLLM_GRAPH_RESERVED_MEM, or lower"),
        ("execute_model", "Engine 000: Avg prompt throughput: 1.0", "restart; if it recurs"),
    ],
)
def test_the_remedy_for_a_full_card_depends_on_the_stage(function, marker, remedy):
    assert remedy in death(logged("EngineCore", *raised(function, "f()", OUT_OF_MEMORY)))
    assert remedy in death([*logged("EngineCore", marker, level="INFO"), *logged("EngineCore", OUT_OF_MEMORY)])


def test_an_empty_tensor_after_a_failed_launch_is_put_down_to_memory():
    launch = "(Worker_TP1 pid=301) [Rank:1] FATAL ERROR :: MODULE:PT_BRIDGE Exception in Launch thread"
    empty = logged("Worker_TP1", "WorkerProc hit an exception.", "RuntimeError: ValidateSyncInputTensors is empty")
    assert "ran out of memory: look for the failed allocation (PT_DEVMEM) in HABANA_LOGS" in death([launch, *empty])
    assert "logits-empty-guard" not in death([launch, *empty])


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        (
            "Worker proc VllmWorker-2 died unexpectedly (exit code: -11), shutting down",
            "0",
            "worker 2 died of signal 11",
        ),
        ("Worker proc VllmWorker-0 died unexpectedly (exit code: -9), shutting down", "0", "for lack of memory"),
        ("Worker proc VllmWorker-0 died unexpectedly (exit code: -7), shutting down", "0", "/dev/shm"),
        ("Worker proc VllmWorker-3 died unexpectedly (exit code: None), shutting", "0", "worker 3 died unexpectedly"),
        (GAVE_UP.partition(") ")[2].replace("{}", "{'EngineCore': -6}"), "1", "EngineCore died of signal 6, SIGABRT"),
        ("x.service: Main process exited, code=exited, status=137/n/a", "1", "the engine died of signal 9"),
        ("nothing", "139", "it died of signal 11"),
        ("nothing", "SEGV", "it died of signal 11"),
    ],
)
def test_a_process_that_vanished_is_named_with_its_signal_and_warm_up_is_not_blamed(line, status, cause):
    cold = logged("Worker_TP0", "Configuration: ('decode', 4, 1, 256) was not warmed-up!", level="WARNING")
    end = logged("EngineCore", "EngineCore encountered a fatal error.", "RuntimeError: cancelled")
    found = death([*cold, *logged("EngineCore", line), *end], status)
    assert cause in found
    assert "warm" not in found


def test_an_exception_that_aborts_native_code_is_read_for_its_cause():
    lines = ["terminate called after throwing an instance of 'c10::Error'", f"  what():  {OUT_OF_MEMORY}"]
    assert "(512)MB, which led to a process died of signal 6, SIGABRT (aborted); the card ran out" in death(lines)


def test_a_refused_flag_is_given_with_all_its_lines():
    lines = ["usage: vllm serve", "vllm serve: error: argument -cc: 1 validation error", "  Input should be an object"]
    assert "1 validation error Input should be an object; vLLM refused its flags" in death(lines, "2")


def test_a_stall_that_the_gate_ended_keeps_the_hint_about_warm_up():
    assert "warm-up probe" in cause_of_death("\n".join(healthy()), "137", "no step for 900 s")


NOISE = [
    logged("APIServer", *raised("create", "check()", "ValueError: This model's maximum context length is 512")),
    [f"(APIServer pid=7) {line}" for line in raised("get", "fetch()", "OSError: 429 Too Many Requests for url")],
    logged("APIServer", "Received request: prompt: 'Segmentation fault, No progress'", level="INFO"),
    logged("Worker_TP0", *raised("f", "g()", "ImportError: optional"), level="WARNING"),
    ["(EngineCore pid=9) ERROR 01-05 09:02:00 [dump_input.py:72] Dumping input data: prompt='No progress'"],
    ["Exception ignored in: <function x>", *raised("__del__", "g()", "AttributeError: gone")],
]


@pytest.mark.parametrize("noise", NOISE)
def test_an_error_that_the_engine_outlives_is_no_failure_and_hides_none(noise):
    assert explain([*healthy(), *noise]).outcome == "serving"
    fatal = logged("EngineCore", "EngineCore encountered a fatal error.", "ZeroDivisionError: division by zero")
    assert death([*healthy(), *noise, *fatal], "0") == "ZeroDivisionError: division by zero"


def test_an_error_early_in_a_start_that_went_on_is_not_the_cause():
    lines = real("cache-too-small")
    early = next(index for index, line in enumerate(lines) if "Starting to load model" in line)
    lines[early:early] = logged("EngineCore", *raised("bind", "s.bind()", "OSError: Address already in use"))
    assert explain(lines).remedy.startswith("lower --max-model-len")
    lines[early:early] = logged("APIServer", "ImportError: optional")
    assert explain(lines[: early + 8]).outcome == "unfinished"


def test_a_stop_on_request_and_a_start_under_way_are_no_failures():
    asked = logged("APIServer", "[shutdown] API server: shutdown triggered", level="INFO")
    assert explain([*healthy(), *asked, *logged("EngineCore", "RuntimeError: cancelled")]).outcome == "stopped"
    lines = real("cache-too-small")
    found = explain(lines[: next(index for index, line in enumerate(lines) if "Loading weights took" in line)])
    assert (found.outcome, found.stage) == ("unfinished", EngineStage.LOADING)


def test_a_log_cut_after_its_cause_says_so():
    assert "this log does not show why" in explain(real("cache-too-small")[-20:]).cause


def gaudi_fleet(*args, given=b""):
    done = subprocess.run([Path(sys.executable).with_name("gaudi-fleet"), *args], input=given, capture_output=True)
    return done.returncode, (done.stdout + done.stderr).decode()


def test_the_command_reads_a_file_or_a_pipe():
    path = LOGS / "cache-too-small.log"
    status, output = gaudi_fleet("explain", path)
    number = int(re.match(r".*:(\d+): the engine failed while setting up the KV cache\n", output)[1])
    assert status == 0
    assert "ValueError: To serve at least one request" in real("cache-too-small")[number - 1]
    found = json.loads(gaudi_fleet("explain", "-", "--json", given=b"\xff\xfe junk\n" + path.read_bytes())[1])
    assert (found["outcome"], found["line"], found["process"]) == ("failed", number + 1, "EngineCore")
    assert f"  remedy  {found['remedy']}\n" in output


def test_the_command_refuses_what_is_no_log(tmp_path):
    assert gaudi_fleet("explain", "-") == (
        2,
        "standard input: the log is empty; save its standard error too, with 2>&1\n",
    )
    for path, why in ((tmp_path, "Is a directory"), (tmp_path / "absent", "No such file")):
        status, output = gaudi_fleet("explain", path)
        assert status == 2
        assert why in output
