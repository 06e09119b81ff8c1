"""Reproduces the bug that xgrammar-generation-eos-stop fixes: a grammar can end only on the tokenizer's EOS."""

from types import SimpleNamespace

from selftest import reproduction
from selftest.gemma_parser import tokenizer


@reproduction(wrong={"<eos>"}, right={"<eos>", "<turn|>"})
def tokens_that_may_end_a_finished_grammar() -> object:
    from vllm.sampling_params import SamplingParams
    from vllm.v1.structured_output import StructuredOutputManager
    from vllm.v1.structured_output.backend_types import StructuredOutputOptions
    from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

    words = tokenizer()
    params = SamplingParams()
    params.update_from_generation_config({"eos_token_id": words.encode("<eos><turn|>")}, words.eos_token_id)
    wanted = SimpleNamespace(structured_output_key=(StructuredOutputOptions.JSON, '{"type": "object"}'))
    outputs_config = SimpleNamespace(disable_any_whitespace=True)
    config = SimpleNamespace(structured_outputs_config=outputs_config, speculative_config=None)
    manager = object.__new__(StructuredOutputManager)
    manager.backend = XgrammarBackend(config, tokenizer=words, vocab_size=len(words))

    grammar = manager._create_grammar(SimpleNamespace(structured_output_request=wanted, sampling_params=params))
    assert grammar.accept_tokens("a", words.encode("{}"))
    mask = manager.backend.allocate_token_bitmask(1)
    grammar.fill_bitmask(mask, 0)
    return {words.decode([token]) for token in range(len(words)) if int(mask[0, token // 32]) >> token % 32 & 1}
