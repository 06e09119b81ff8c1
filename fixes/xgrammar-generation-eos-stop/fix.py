"""Let vLLM's structured output (xgrammar) end on any of a request's stop tokens once its grammar is complete.

Those include the stop tokens of the model's generation_config.json.
"""

from typing import Any

from fixkit import Fix, Has, Mentions, Stock

CREATE = "vllm.v1.structured_output:StructuredOutputManager._create_grammar"
BACKEND = "vllm.v1.structured_output.backend_xgrammar"

FIX = Fix(
    order=190,
    profiles=("v0.26.0",),
    needed_unless=Mentions(CREATE, "all_stop_token_ids"),
    relies_on=(
        Has(f"{BACKEND}:XgrammarGrammar", "matcher ctx vocab_size"),
        Has(f"{BACKEND}:XgrammarBackend", "num_speculative_tokens"),
        Has("vllm.sampling_params:SamplingParams", "all_stop_token_ids"),
    ),
)


@FIX.wraps(CREATE)
def with_stop_tokens(stock: Stock, self: Any, request: Any) -> Any:
    from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

    grammar = stock(self, request)
    if not isinstance(grammar, XgrammarGrammar):
        return grammar
    # A client chooses some of these ids, and xgrammar uses them as indexes into its bitmask.
    stop_tokens = sorted(id for id in request.sampling_params.all_stop_token_ids if 0 <= id < grammar.vocab_size)
    if stop_tokens:
        import xgrammar

        grammar.matcher = xgrammar.GrammarMatcher(
            grammar.ctx, override_stop_tokens=stop_tokens, max_rollback_tokens=self.backend.num_speculative_tokens
        )
    return grammar
