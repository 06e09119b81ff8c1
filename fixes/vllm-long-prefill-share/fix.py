"""Give very long prompts only a share of the engine's time, so that other streams keep moving while they are read."""

from types import ModuleType
from typing import Any

from fixkit import Fix, Mentions, Stock
from fixkit.places import module_of

from .pacer import Pacer

SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"

FIX = Fix(
    order=185,
    relies_on=(
        Mentions(f"{SCHEDULER}.schedule", "running waiting current_step next_decode_eligible_step is_prefill_chunk"),
    ),
)


@FIX.on_import(module_of(SCHEDULER))
def refuse_a_wrong_setting_at_start(module: ModuleType) -> None:
    Pacer.from_environment()


def pacer_of(scheduler: Any) -> Pacer | None:
    if "_fleet_pacer" not in vars(scheduler):
        scheduler._fleet_pacer = Pacer.from_environment()
    pacer: Pacer | None = scheduler._fleet_pacer
    return pacer


@FIX.wraps(f"{SCHEDULER}.schedule")
def hold_long_chunks_back(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    if (pacer := pacer_of(self)) is None:
        return stock(self, *args, **kwargs)
    long = [each for each in self.running if each.is_prefill_chunk and each.num_tokens >= pacer.min_tokens]
    others_need_time = len(long) < len(self.running) or bool(self.waiting)
    if others_need_time and pacer.is_holding():
        for request in long:
            # Upstream passes over a running request until this step, and counts the coming one before it looks.
            request.next_decode_eligible_step = self.current_step + 2

    step = stock(self, *args, **kwargs)
    sizes = step.num_scheduled_tokens
    if not sizes:
        # The others could not run after all, as when they wait for the long prompt's memory.
        pacer.release()
    elif any(size > 1 and self.requests[req_id].num_tokens >= pacer.min_tokens for req_id, size in sizes.items()):
        pacer.long_step_scheduled(id(step))
    return step


@FIX.wraps(f"{SCHEDULER}.update_from_output")
def time_the_step(stock: Stock, self: Any, scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
    if pacer := pacer_of(self):
        pacer.step_completed(id(scheduler_output))
    return stock(self, scheduler_output, *args, **kwargs)
