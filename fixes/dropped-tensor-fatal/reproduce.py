"""Reproduces the bug that dropped-tensor-fatal fixes: a model starts although a checkpoint tensor was not loaded."""

import torch
from selftest import reproduction
from selftest.checkpoint import load

UNKNOWN = "model.layers.1.experts.output_gain"


@reproduction(wrong="started", right="refused, naming it")
def start_with_a_tensor_that_no_loader_takes() -> object:
    try:
        load({UNKNOWN: torch.ones(4)})
    except ValueError as error:
        return "refused, naming it" if UNKNOWN in str(error) else str(error)
    return "started"
