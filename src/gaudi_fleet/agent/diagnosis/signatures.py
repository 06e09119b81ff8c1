"""The known errors in the logs of an engine and of the kernel, each with its pattern, cause and remedy."""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple


class EngineStage(Enum):
    """What an engine is doing, in the order of a start. The same error can need another remedy in each."""

    UNKNOWN = "unknown"
    STARTING = "starting"
    LOADING = "loading the weights"
    CACHE = "setting up the KV cache"
    WARM_UP = "warming up"
    SERVING = "serving"


class Signature(NamedTuple):
    """A known error: the regular expression that finds it in a log, what it means, and what to do."""

    pattern: str
    cause: str
    remedy: str  # may quote the pattern's groups
    stage: EngineStage | None = None  # if set, the signature applies only in this stage


CARD_IS_FULL = r"(?i:PT_DEVMEM.{0,200}(?:alloc.{0,40}fail|fail.{0,40}alloc))"
NOT_WARMED_UP = "was not warmed-up!"

# The first match wins, so causes come before the errors that follow from them.
SIGNATURES = (
    Signature(
        r"[Uu]nknown (?:or invalid )?runtime (?:specified|name:) habana",
        "Docker has no habana runtime",
        "install habanalabs-container-runtime, and deploy, which adds it to /etc/docker/daemon.json",
    ),
    Signature(
        r"failed creating temporary link on host",
        "two containers claim the same cards' network ports",
        "give each container its own list of card indexes",
    ),
    Signature(
        r"Fatal error during habanalabs device init",
        "a card failed when the driver started",
        "have the card replaced; a power cycle is not known to help",
    ),
    Signature(r"Device is NOT usable", "a card failed to initialise", "hold the host until the card is repaired"),
    Signature(
        r"habanalabs_ib.{0,200}Unknown symbol",
        "habanalabs_ib was loaded without ib_uverbs",
        "run modprobe ib_uverbs, then load habanalabs_ib again",
    ),
    Signature(
        r"Failed to create context -12|page allocation failure: order:9",
        "the host's memory is fragmented, and the card is fine",
        "start again; if it recurs, write 3 to /proc/sys/vm/drop_caches and 1 to /proc/sys/vm/compact_memory",
    ),
    Signature(
        r"failed to find matching Habana IB device",
        "a card has no InfiniBand verbs device, which the collectives need",
        "run modprobe -a ib_uverbs habanalabs_ib on the host, and start the container again",
    ),
    Signature(
        r"synStatus[= ]8\b",
        "no card could be acquired (synStatus 8)",
        "see with hl-smi who holds the cards, check the habana runtime and host IPC, and read the kernel log",
    ),
    Signature(
        r"synStatus[= ]20\b",
        "a card is taken, or setting up the collectives failed (synStatus 20)",
        "see with hl-smi who holds the cards, then read the lines before this error",
    ),
    Signature(
        r"No progress",
        "the card's watchdog ended a step: chunk size times context is too large",
        "keep to the recipe's --max-num-batched-tokens and --max-model-len; do not lengthen the watchdog",
    ),
    Signature(
        CARD_IS_FULL,
        "the card ran out of memory (PT_DEVMEM) while the weights were loading",
        "the model needs more cards, or a smaller type such as an FP8 checkpoint",
        EngineStage.LOADING,
    ),
    Signature(
        CARD_IS_FULL,
        "the card ran out of memory (PT_DEVMEM) while the KV cache was being set up",
        "lower --gpu-memory-utilization or --max-num-batched-tokens, or give the model more cards",
        EngineStage.CACHE,
    ),
    Signature(
        CARD_IS_FULL,
        "the card ran out of memory (PT_DEVMEM) during warm-up",
        "raise VLLM_GRAPH_RESERVED_MEM, or lower --gpu-memory-utilization or --max-num-seqs",
        EngineStage.WARM_UP,
    ),
    Signature(
        CARD_IS_FULL,
        "the card ran out of memory (PT_DEVMEM), even if the exit status is 0",
        "restart; if it recurs, raise VLLM_GRAPH_RESERVED_MEM",
    ),
    Signature(
        r"workspace Allocation of size ::\d+ failed",
        "the card ran out of memory for its workspace, which grows with the longest prompt and never shrinks",
        "lower --gpu-memory-utilization, --max-num-batched-tokens or --max-model-len",
    ),
    Signature(
        r"not supported for runtime scale patching",
        "this FP8 method does not work in compile mode",
        "set RUNTIME_SCALE_PATCHING=0",
    ),
    Signature(
        r"Graph compile failed",
        "a graph failed to compile (synStatus 26), as with several images in a step without mm-merge-idxcopy",
        "check the fixes, then read the files in HABANA_LOGS",
    ),
    # A graph that fails in the background leaves its outputs empty, and the next step is the first to notice.
    Signature(
        r"Exception in \w+ thread(?s:.*?)ValidateSyncInputTensors",
        "an earlier graph failed and left a tensor empty, most likely because the card ran out of memory",
        "look for the failed allocation (PT_DEVMEM) in HABANA_LOGS, and then raise VLLM_GRAPH_RESERVED_MEM",
    ),
    Signature(
        r"ValidateSyncInputTensors",
        "an empty tensor reached the card, most likely because it ran out of memory",
        "look for the failed allocation (PT_DEVMEM) in HABANA_LOGS; if there is none, see that logits-empty-guard runs",
    ),
    Signature(
        r"estimated maximum model length is (\d+)",
        "the KV cache cannot hold one request of the full context",
        r"lower --max-model-len to \1 or less, raise --gpu-memory-utilization, or give the model more cards",
    ),
    Signature(
        r"To serve at least one request with|No available memory for the cache blocks",
        "the weights leave too little memory for the KV cache",
        "raise --gpu-memory-utilization, lower --max-model-len, or give the model more cards",
    ),
    Signature(
        r"is greater than the derived max_model_len \((?:\w+=)?(\d+)",
        "the context is longer than the model's own",
        r"lower --max-model-len to \1 or less",
    ),
    Signature(
        r"divisible by tensor parallel size|heads % tp_size == 0|tp_size % \S*heads == 0",
        "the model's attention heads cannot be shared out among this many cards",
        "choose a --tensor-parallel-size that divides their number",
    ),
    Signature(
        r"cannot import name '(?:PixtralRotaryEmbedding|position_ids_in_meshgrid)'",
        "the image's transformers is 5.17 or later, with which this vllm-gaudi cannot be imported",
        "build the image with transformers 5.14.1",
    ),
    Signature(
        r"AmbiguousGlobalPerLayerAttributeError",
        "the image's transformers is 5.15 or later, whose Gemma 4 configuration vLLM 0.26.0 cannot read",
        "build the image with transformers 5.14.1",
    ),
    Signature(
        r"Transformers does not recognize this architecture|Model architectures .{1,200} are not supported",
        "the image does not know this model's architecture",
        "use an image with a later vllm-gaudi, or the port that the recipe names",
    ),
    Signature(
        r"Checkpoint tensors were dropped by the loader",
        "the model's code ignores some of its weights, and would answer without them",
        "a restart will not help; use an image that supports this checkpoint, or skip dropped-tensor-fatal on purpose",
    ),
    Signature(
        r"`trust_remote_code=True`",
        "the model comes with code of its own",
        "read that code, and then add --trust-remote-code",
    ),
    Signature(r"No space left on device", "a disk, or /dev/shm, is full", "see which with df, and free it"),
    Signature(
        r"EADDRINUSE|Address already in use",
        "a port was taken, often by another engine that started at the same moment",
        "start again; if it recurs, see with ss -ltnp who holds the port",
    ),
    Signature(
        r"429 (?:Client Error: )?Too Many Requests",
        "the model hub was contacted at start and refused",
        "fetch the weights first and set HF_HUB_OFFLINE=1",
    ),
    Signature(
        r"GatedRepoError|trying to access a gated repo",
        "the model is gated on the hub",
        "accept its licence there, and give a token in weights.token",
    ),
    Signature(
        r"LocalEntryNotFoundError|OfflineModeIsEnabled",
        "the model, or another that a flag names by its hub id, is not on the disk, and the engine is offline",
        "check that the weights are mounted, and give a flag such as --tokenizer a mounted folder in place of an id",
    ),
    Signature(
        r"(?:vllm|main\.py|api_server\.py)(?: serve)?: error: ",
        "vLLM refused its flags",
        "correct the flag that the error names; gaudi-fleet check finds most",
    ),
    Signature(
        r"Synapse detected a device critical error",
        "a card failed or hung, and Habana's runtime ended the process",
        "keep the dfa_ files in HABANA_LOGS, and suspect a card once two such dumps name it",
    ),
    Signature(
        r"synStatus[= ]31\b",
        "the card had an earlier fatal error (synStatus 31)",
        "restart, and look for the first error in HABANA_LOGS and the kernel log",
    ),
    Signature(
        r"WorkerProc hit an exception",
        "a rank failed, after which output can be garbage while /health is 200",
        "correct what its error names, and keep the fix rank-exception-fatal on",
    ),
    Signature(
        r"RPC call to \S+ timed out",
        "a step, often a first compilation, outlasted its deadline",
        "raise VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS",
    ),
    Signature(
        r"Timed out waiting for engine core processes",
        "the start outlasted vLLM's own deadline",
        "raise VLLM_ENGINE_READY_TIMEOUT_S",
    ),
    Signature(
        r"\bPort 9 link down",
        "the link between the board's halves (port 9) goes down, and each time replicas of eight cards pause",
        "take down any port 8 that has no cable; if it goes on, reload habanalabs_cn and habanalabs with "
        "nic_auto_neg_mask=0xFFFDFF after each boot",
    ),
    # Every engine that skips warm-up logs this, so it is no more than a hint.
    Signature(
        NOT_WARMED_UP,
        "no known error, but shapes were compiling on live traffic",
        "if the engine stalled, add those shapes to the warm-up probe",
    ),
)
# Matches the lines to keep while a log is read: those of any signature, and the first line of the one that spans two.
EVIDENCE = re.compile("|".join([*dict.fromkeys(each.pattern for each in SIGNATURES), r"Exception in \w+ thread"]))


def recognise(text: str, stage: EngineStage = EngineStage.UNKNOWN) -> Signature | None:
    """Return the first signature that the text matches, with the figures from the text filled into its remedy."""
    for signature in SIGNATURES:
        if signature.stage in (None, stage) and (match := re.search(signature.pattern, text)):
            return signature._replace(remedy=match.expand(signature.remedy))
    return None
