"""From a dead engine's log to its cause and remedy."""

from __future__ import annotations

import re

from .system import last_lines

# The first match wins, so causes come before the errors that follow from them. A kernel log may be passed too.
SIGNATURES = (
    (
        r"(?i)unknown (?:or invalid )?runtime (?:specified|name:) habana",
        "Docker has no habana runtime",
        "install habanalabs-container-runtime, and deploy, which adds it to /etc/docker/daemon.json",
    ),
    (
        r"failed creating temporary link on host",
        "two containers claim the same cards' network ports",
        "give each container its own list of card indexes",
    ),
    (
        r"Fatal error during habanalabs device init",
        "a card failed when the driver started",
        "have the card replaced; a power cycle is not known to help",
    ),
    (r"Device is NOT usable", "a card failed to initialise", "hold the host until the card is repaired"),
    (
        r"habanalabs_ib.{0,200}Unknown symbol",
        "habanalabs_ib was loaded without ib_uverbs",
        "run modprobe ib_uverbs, then load habanalabs_ib again",
    ),
    (
        r"Failed to create context -12|page allocation failure: order:9",
        "the host's memory is fragmented, and the card is fine",
        "write 1 to /proc/sys/vm/compact_memory and start again",
    ),
    (
        r"synStatus[= ]8\b",
        "no card could be acquired (synStatus 8)",
        "see with hl-smi who holds the cards, check the habana runtime and host IPC, and read the kernel log",
    ),
    (
        r"synStatus[= ]20\b",
        "a card is taken, or setting up the collectives failed (synStatus 20)",
        "see with hl-smi who holds the cards, then read the lines before this error",
    ),
    (
        r"ValidateSyncInputTensors",
        "an empty tensor reached the card, as with synchronous scheduling on several cards",
        "apply the fix logits-empty-guard",
    ),
    (
        r"No progress",
        "the card's watchdog ended a step: chunk size times context is too large",
        "keep to the recipe's --max-num-batched-tokens and --max-model-len; do not lengthen the watchdog",
    ),
    (
        r"(?i)PT_DEVMEM.{0,200}(?:alloc.{0,40}fail|fail.{0,40}alloc)",
        "the card ran out of memory (PT_DEVMEM), even if the exit status is 0",
        "restart; if it recurs, raise VLLM_GRAPH_RESERVED_MEM",
    ),
    (
        r"not supported for runtime scale patching",
        "this FP8 method does not work in compile mode",
        "set RUNTIME_SCALE_PATCHING=0",
    ),
    (
        r"Graph compile failed",
        "a graph failed to compile (synStatus 26), as with several images in a step without mm-merge-idxcopy",
        "check the fixes, then read the files in HABANA_LOGS",
    ),
    (
        r"EADDRINUSE|Address already in use",
        "a port was taken, often by another engine that started at the same moment",
        "start again; if it recurs, see with ss -ltnp who holds the port",
    ),
    (
        r"429 (?:Client Error: )?Too Many Requests",
        "the model hub was contacted at start and refused",
        "fetch the weights first and set HF_HUB_OFFLINE=1",
    ),
    (
        r"LocalEntryNotFoundError",
        "the model or its tokenizer is not on the disk",
        "check that the weights are mounted, then deploy again to fetch them",
    ),
    (r"vllm(?: serve)?: error: ", "vLLM refused its flags", "correct the flag that the log's last line names"),
    (
        r"synStatus[= ]31\b",
        "the card had an earlier fatal error (synStatus 31)",
        "restart, and look for the first error in HABANA_LOGS and the kernel log",
    ),
    (
        r"WorkerProc hit an exception",
        "a rank failed, after which output can be garbage while /health is 200",
        "mend what its error names, and keep the fix rank-exception-fatal on",
    ),
    (
        r"RPC call to \S+ timed out",
        "a step, often a first compilation, outlasted its deadline",
        "raise VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS",
    ),
    (
        r"Timed out waiting for engine core processes",
        "the start outlasted vLLM's own deadline",
        "raise VLLM_ENGINE_READY_TIMEOUT_S",
    ),
    # Every engine that skips warm-up logs this, so it is no more than a hint.
    (
        r"was not warmed-up!",
        "no known error, but shapes were compiling on live traffic",
        "if the engine stalled, add those shapes to the warm-up probe",
    ),
)


def diagnose(log: str) -> str | None:
    """One line, `cause: remedy`, or None if the log has no known signature."""
    return next((f"{cause}: {remedy}" for pattern, cause, remedy in SIGNATURES if re.search(pattern, log)), None)


def cause_of_death(log: str, status: str, killed: str = "") -> str:
    """What ended an engine, and then whatever a signature adds. `killed` is the gate's reason, if it was the gate."""
    # The first error after the first fatal line: later ones, and the last lines, are only the shutdown.
    fatal = re.search(
        r"(?:hit an exception|fatal error|failed to start)(?s:.*?)\b(\w+(?:Error|Exception): .{1,200})", log
    )
    diagnosis = diagnose(log)
    if killed:
        ending = f"its gate killed it: {killed}"
    elif fatal:
        ending = fatal[1]
    elif status in ("137", "KILL"):
        ending = "it was killed, by hand or by the kernel for want of memory"
    else:
        ending = f"status {status}" if diagnosis else f"status {status}: {last_lines(log, 2)}"
    return f"{ending}; {diagnosis}" if diagnosis else ending
