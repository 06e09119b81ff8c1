"""Keep a Gated DeltaNet's recurrent state with each cached block, so that a prefix hit resumes from the right state."""

from typing import Any

from fixkit import RUNNER, Fix, Has, Mentions, Overlay, Stock

SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"
PLUGINS_SCHEDULER = "vllm_gaudi.v1.core.sched.hpu_async_scheduler:HPUAsyncScheduler"

FIX = Fix(
    # It comes early, so that its view of the runner reaches only upstream's code, and no other fix's wrapper.
    order=13,
    needs=("hybrid-decode-pad", "prompt-order"),
    relies_on=(
        Mentions(f"{SCHEDULER}.__init__", "block_size kv_cache_config"),
        Mentions(f"{SCHEDULER}._mamba_block_aligned_split", "cache_config block_size"),
        Has("vllm.v1.core.sched.output:SchedulerOutput", "preempted_req_ids new_block_ids_to_zero"),
        Mentions(f"{RUNNER}.initialize_kv_cache", "num_gdn _compact_gdn_group_ids"),
        Mentions(f"{RUNNER}._update_states", "_gdn_req_to_base_slot _gdn_slot_free_list"),
        Mentions(f"{RUNNER}.prepare_mamba_state_idxs", "_compact_gdn_group_offset _num_gdn_groups"),
        Mentions(f"{RUNNER}._form_prefill_batch", "use_prefix_caching"),
        Mentions(f"{RUNNER}.sample_tokens", "_execute_model_generic"),
    ),
)


@FIX.wraps(f"{SCHEDULER}._mamba_block_aligned_split")
def on_the_caches_blocks(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    # The plugin resets the configured block size to 128 once the scheduler is built, which keeps the true one.
    return stock(Overlay(self, cache_config=Overlay(self.cache_config, block_size=self.block_size)), *args, **kwargs)


@FIX.wraps(f"{PLUGINS_SCHEDULER}._mamba_block_aligned_split")
def not_on_mamba2s_chunks(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    from vllm.v1.core.sched.scheduler import Scheduler

    # The override ends chunks inside blocks, for any model whose layers it counts as Mamba's.
    kinds = {str(getattr(group.kv_cache_spec, "mamba_type", "")) for group in self.kv_cache_config.kv_cache_groups}
    is_gdn = any("GDN" in kind for kind in kinds)
    return (Scheduler._mamba_block_aligned_split if is_gdn else stock)(self, *args, **kwargs)


@FIX.wraps(f"{RUNNER}.initialize_kv_cache")
def with_checkpoints(stock: Stock, self: Any, kv_cache_config: Any, *args: Any, **kwargs: Any) -> None:
    stock(self, kv_cache_config, *args, **kwargs)
    self._fleet_checkpoints = None
    if not (self.num_gdn and self.use_prefix_caching):
        return
    if obstacle := first_obstacle(self, kv_cache_config):
        raise ValueError(f"The fix {FIX.id} cannot work with {obstacle}. Drop that, or use --no-enable-prefix-caching.")

    from .checkpoints import Checkpoints

    self._fleet_checkpoints = Checkpoints(self, kv_cache_config)


def first_obstacle(runner: Any, kv_cache_config: Any) -> str | None:
    """Name a setting under which a cached block would not hold the state at its end, if there is one."""
    from vllm_gaudi.extension.runtime import get_config

    config = runner.vllm_config
    specs = [group.kv_cache_spec for group in kv_cache_config.kv_cache_groups]
    obstacles = {
        "VLLM_COMPACT_GDN=0": not runner._compact_gdn_group_ids,
        "speculative decoding": config.speculative_config,
        "a KV connector": config.kv_transfer_config,
        "the defragmenter": get_config().defrag,
        "a --mamba-cache-mode other than align": config.cache_config.mamba_cache_mode != "align",
        "--prefix-match-unit": config.cache_config.prefix_match_unit,
        "block sizes that differ between layers": len({spec.block_size for spec in specs}) > 1,
        "checkpoints inside a chunk": any(getattr(spec, "num_prefill_checkpoint_blocks", 0) for spec in specs),
    }
    return next((name for name, is_present in obstacles.items() if is_present), None)


def checkpoints_of(runner: Any) -> Any:
    return getattr(runner, "_fleet_checkpoints", None)


@FIX.wraps(f"{RUNNER}.execute_model")
def restore_states(stock: Stock, self: Any, scheduler_output: Any, warmup_mode: bool = False) -> Any:
    """Upstream only takes in the step's requests here. The model runs in `sample_tokens`."""
    checkpoints = checkpoints_of(self)
    if checkpoints is None or warmup_mode:
        return stock(self, scheduler_output, warmup_mode)
    # A preempted request starts again from a cached block, so others may have its slot. Sorting keeps ranks alike.
    for req_id in sorted(set(scheduler_output.preempted_req_ids or ()) - set(scheduler_output.num_scheduled_tokens)):
        if req_id in self._gdn_req_to_base_slot:
            self._gdn_slot_free_list.append(self._gdn_req_to_base_slot.pop(req_id))
    output = stock(self, scheduler_output, warmup_mode)
    checkpoints.before_step(scheduler_output)
    return output


@FIX.wraps(f"{RUNNER}.sample_tokens")
def save_states(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    output = stock(self, *args, **kwargs)
    if checkpoints := checkpoints_of(self):
        checkpoints.after_step()
    return output


@FIX.wraps(f"{RUNNER}._form_prefill_batch")
def without_mamba2s_caching(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    # That branch prepares tensors which a Gated DeltaNet never reads, and asserts that a batch has one request.
    return stock(Overlay(self, use_prefix_caching=False) if checkpoints_of(self) else self, *args, **kwargs)
