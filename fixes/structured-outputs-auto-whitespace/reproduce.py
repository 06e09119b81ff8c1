"""Reproduces the bug that structured-outputs-auto-whitespace fixes: `auto` refuses `disable_any_whitespace`."""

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
