"""Make vLLM's structured outputs honour `disable_any_whitespace` (compact JSON) with the default backend, `auto`.

That backend may fall back on the outlines library, so the patch makes outlines honour the setting too.
"""

from types import ModuleType
from typing import Any

from fixkit import PROFILES, Fix, Mentions, Overlay, Stock

CONFIG = "vllm.config.structured_outputs"
VALIDATOR = "_validate_structured_output_config"
COMPILE = "vllm.v1.structured_output.backend_outlines:OutlinesBackend.compile_grammar"

FIX = Fix(
    order=192,
    profiles=PROFILES,
    relies_on=(
        Mentions(f"{CONFIG}:StructuredOutputsConfig.{VALIDATOR}", "disable_any_whitespace backend"),
        Mentions(COMPILE, "build_regex_from_schema JSON REGEX vllm_config"),
    ),
)


@FIX.wraps(f"{CONFIG}:StructuredOutputsConfig.{VALIDATOR}")
def accept_auto_and_outlines(stock: Stock, self: Any) -> Any:
    stock(Overlay(self, disable_any_whitespace=False) if self.backend in ("auto", "outlines") else self)
    return self


@FIX.on_import(CONFIG)
def validate_with_the_wrapper(module: ModuleType) -> None:
    # Pydantic compiled the validator into the class when that was defined, and does not look it up again.
    config = module.StructuredOutputsConfig
    if decorators := getattr(config, "__pydantic_decorators__", None):
        from pydantic.dataclasses import rebuild_dataclass

        decorators.model_validators[VALIDATOR].func = getattr(config, VALIDATOR)
        rebuild_dataclass(config, force=True)


@FIX.wraps(COMPILE)
def compact_json(stock: Stock, self: Any, request_type: Any, grammar_spec: str, *args: Any, **kwargs: Any) -> Any:
    from vllm.v1.structured_output.backend_types import StructuredOutputOptions as Kind

    if request_type == Kind.JSON and self.vllm_config.structured_outputs_config.disable_any_whitespace:
        from outlines_core.json_schema import build_regex_from_schema

        request_type, grammar_spec = Kind.REGEX, build_regex_from_schema(grammar_spec, whitespace_pattern="")
    return stock(self, request_type, grammar_spec, *args, **kwargs)
