"""Reproduces a vLLM bug: the structured-output backend `auto` refuses the setting `disable_any_whitespace`.

The structured-outputs-auto-whitespace patch fixes this.
"""

from contextlib import suppress

from selftest import reproduction


@reproduction(wrong=["xgrammar", "guidance"], right=["auto", "xgrammar", "guidance", "outlines"])
def backends_that_accept_the_setting() -> object:
    from vllm.config import StructuredOutputsConfig

    accepted = []
    for backend in ("auto", "xgrammar", "guidance", "outlines", "lm-format-enforcer"):
        with suppress(ValueError):
            assert StructuredOutputsConfig(backend=backend, disable_any_whitespace=True).disable_any_whitespace
            accepted.append(backend)
    return accepted
