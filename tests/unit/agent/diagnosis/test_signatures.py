"""Tests that each known error message in an engine's log gives a one-line cause and remedy.

A log with no known message must get no guess.
"""

import pytest

from gaudi_fleet.agent.diagnosis.cause import SIGNATURES, cause_of_death, diagnose

LINES = {
    "docker: Error response from daemon: Unknown runtime specified habana.": "daemon.json",
    "docker: Error response from daemon: unknown or invalid runtime name: habana": "daemon.json",
    "error running hook: failed creating temporary link on host": "card indexes",
    "RuntimeError: synStatus=8 [Device not found] Device acquire failed.": "who holds the cards",
    "habanalabs hl0: Failed to create context -12": "compact_memory",
    "RuntimeError: synStatus=20 [Device already acquired] Device acquire failed.": "lines before",
    "RuntimeError: Graph compile failed. synStatus=synStatus 26 [Generic failure].": "mm-merge-idxcopy",
    "Launch failed with synStatus 31 [Synapse terminated]": "first error",
    "[ERROR] No progress error": "--max-num-batched-tokens",
    "FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::469762048": "VLLM_GRAPH_RESERVED_MEM",
    "ValidateSyncInputTensors tensor_data is empty": "logits-empty-guard",
    "ERROR WorkerProc hit an exception.": "rank-exception-fatal",
    "TimeoutError: RPC call to execute_model timed out.": "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS",
    "TimeoutError: Timed out waiting for engine core processes to start": "VLLM_ENGINE_READY_TIMEOUT_S",
    "WARNING Configuration: ('prompt', 1, 128) was not warmed-up!": "warm-up probe",
    "AssertionError: method X is not supported for runtime scale patching": "RUNTIME_SCALE_PATCHING=0",
    "DistNetworkError: code: -98, name: EADDRINUSE": "port",
    "HfHubHTTPError: 429 Too Many Requests for url": "HF_HUB_OFFLINE=1",
    "habanalabs 0000:19:00.0: Fatal error during habanalabs device init": "replaced",
    "habanalabs hl3: Failed to initialize hl3. Device is NOT usable!": "hold the host",
    "habanalabs 0000:19:00.0: Port 9 link down": "nic_auto_neg_mask=0xFFFDFF",
    "MODULE:PT_SYNHELPER workspace Allocation of size ::4096 failed!": "longest prompt",
    "Synapse detected a device critical error that requires a restart.": "dfa_",
    "habanalabs_ib: Unknown symbol ib_umem_release (err -2)": "ib_uverbs",
    "huggingface_hub.errors.LocalEntryNotFoundError: Cannot find": "mounted",
    "vllm serve: error: unrecognized arguments: --swap-space 4": "refused its flags",
    "hcl_ibverbs: failed to find matching Habana IB device": "habanalabs_ib",
    "Exception in Launch thread\nValidateSyncInputTensors": "an earlier graph failed",
    "ImportError: cannot import name 'PixtralRotaryEmbedding' from 'transformers'": "5.17 or later",
    "AmbiguousGlobalPerLayerAttributeError: 'head_dim' is a per-layer attribute": "5.15 or later",
    "ValueError: Checkpoint tensors were dropped by the loader of LagunaForCausalLM: a": "dropped-tensor-fatal",
    "the estimated maximum model length is 62720. Try": "--max-model-len to 62720",
    "ValueError: No available memory for the cache blocks.": "--gpu-memory-utilization",
    "is greater than the derived max_model_len (max_position_embeddings=8192.0 or": "--max-model-len to 8192",
    "assert self.total_num_kv_heads % tp_size == 0": "--tensor-parallel-size",
    "Model architectures ['X'] are not supported for now.": "later vllm-gaudi",
    "Please pass the argument `trust_remote_code=True`": "--trust-remote-code",
    "OSError: [Errno 28] No space left on device": "df",
    "OSError: You are trying to access a gated repo.": "weights.token",
}


@pytest.mark.parametrize(("line", "advice"), LINES.items())
def test_a_signature_anywhere_in_the_log_gives_one_line_with_its_remedy(line, advice):
    diagnosis = diagnose(f"INFO loading\n{line}\nINFO Application shutdown complete.\n")
    assert advice in diagnosis
    assert "\n" not in diagnosis


def test_every_signature_has_an_example():
    assert len({diagnose(line) for line in LINES}) == len([each for each in SIGNATURES if each.stage is None])


@pytest.mark.parametrize(
    ("cause", "consequence"),
    [
        ("MODULE:PT_DEVMEM Allocation failed", "WorkerProc hit an exception."),
        ("PT_DEVMEM Allocation failed", "ValidateSyncInputTensors tensor_data is empty"),
        ("No progress", "synStatus 31"),
        ("page allocation failure: order:9", "synStatus=8 [Device not found] Device acquire failed"),
        ("RPC call to sample_tokens timed out", "('decode', 4, 128) was not warmed-up!"),
    ],
)
def test_the_cause_wins_over_its_consequence_in_either_order(cause, consequence):
    assert diagnose(f"{cause}\n{consequence}") == diagnose(f"{consequence}\n{cause}") == diagnose(cause)


@pytest.mark.parametrize("log", ["", "INFO Application startup complete.", "synStatus=80", "PT_DEVMEM pool: 94 GB"])
def test_a_log_without_a_signature_gets_no_guess(log):
    assert diagnose(log) is None


@pytest.mark.parametrize(
    ("log", "status", "killed", "cause"),
    [
        (
            "WorkerProc hit an exception.\n  x\nERROR KeyError: 'a'\nEngineDeadError: b\nbye",
            "0",
            "",
            "KeyError: 'a'; a rank",
        ),
        ("PT_DEVMEM Allocation failed\nbye", "0", "", "status 0; the card ran out of memory"),
        ("(1, 128) was not warmed-up!", "137", "", "it was killed, by hand or by the kernel"),
        ("all is well", "137", "no step for 900 s", "its gate killed it: no step for 900 s"),
        ("one\ntwo\nthree", "1", "", "status 1: two | three"),
    ],
)
def test_a_cause_of_death_starts_with_what_ended_the_engine(log, status, killed, cause):
    assert cause_of_death(log, status, killed).startswith(cause)
