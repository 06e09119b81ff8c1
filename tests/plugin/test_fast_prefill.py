"""Tests that Gemma 4's real layers give the same last hidden states with and without `--kv-sharing-fast-prefill`.

With that vLLM flag, the layers that share another layer's KV cache run only on each prompt's last token.
"""

import tiny_models
from fix_trees import python
from reference import TOLERANCE
from server import HERE, ON_THE_CPU, SHIM, VLLM_CACHE


def test_only_the_last_tokens_pass_the_shared_layers_and_they_come_out_the_same(tree, tmp_path):
    tiny_models.save(tiny_models.gemma_e, tmp_path, tiny_models.PROCESSOR)
    environment = {
        "PYTHONPATH": f"{SHIM}:{tree(('--profile', 'v0.26.0', 'gemma4-fast-prefill'))}",
        "PT_HPU_LAZY_MODE": 1,
        "HPU_CPU_STORE": tmp_path,
        "VLLM_CACHE_ROOT": VLLM_CACHE,
    }
    done = python(HERE / "gemma_layers.py", tmp_path, expect=0, **ON_THE_CPU | environment)
    tokens, error = done.stdout.splitlines()[-1].split()
    print(f"{tokens} tokens in the shared layers, and hidden states within {error}")
    assert int(tokens) == 3
    assert float(error) < TOLERANCE
