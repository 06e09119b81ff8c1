"""Reproduces the bug that minimax-m2-expert-mapping fixes: MiniMax-M2's weight loader raises AttributeError."""

from types import SimpleNamespace

from selftest import reproduction


@reproduction(wrong="AttributeError", right={f"experts.{n}.{w}.": (n, w) for n in (0, 1) for w in ("w1", "w2", "w3")})
def the_expert_and_matrix_of_each_name_in_a_checkpoint() -> object:
    from vllm_gaudi.models.minimax_m2 import HpuMiniMaxM2Model

    model = SimpleNamespace(config=SimpleNamespace(num_local_experts=2), named_parameters=list)
    return {name: (expert, matrix) for _, name, expert, matrix in HpuMiniMaxM2Model.get_expert_mapping(model)}
