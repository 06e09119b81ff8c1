"""Reproduces the bug that prompt-logprobs fixes: `prompt_logprobs` crashes on a model with flat hidden states."""

from selftest import reproduction
from selftest.worker import Worker


@reproduction(wrong="RuntimeError", right=[-0.35, -5.35, -0.35])
def prompt_logprobs_from_flat_hidden_states() -> object:
    worker = Worker(flat=True)
    worker.add("a", [1, 2, 7, 8], prompt_logprobs=1)
    worker.step("a")
    return [round(value, 2) for value in worker.result.prompt_logprobs_dict["a"].logprobs[:, 0].tolist()]
