"""Gives the engine's real URL to the warm-up scripts that some recipes start in the background.

Those scripts expect vLLM on port 8000. Engines share the host's network, where that port is closed or is another
service's.
"""

from __future__ import annotations

import re

from gaudi_fleet.spec.locations import Diagnostics
from gaudi_fleet.spec.overrides import MergedRecipe

# A warm-up with settings such as NAME_WARMUP or NAME_WARMUP_MAX_S takes its address from NAME_WARMUP_URL.
SETTING = re.compile(r"(?!VLLM_)([A-Z0-9]+_WARMUP)(_\w+)?")
URL_BY_PORT = {"deepseek-v4-1-flash": "DSV41_WARMUP_URL", "mistral-large-4": "ML4_WARMUP_URL"}
USUAL_ADDRESS = re.compile(r"(localhost|127\.0\.0\.1|0\.0\.0\.0):8000\b")


def in_background(line: str) -> bool:
    return line.rstrip().endswith("&")


def engine_urls(merged: MergedRecipe, report: Diagnostics) -> tuple[str, ...]:
    """Return the variables that the launch sets to the engine's own URL, and note what may still call port 8000."""
    gaudi, in_setup = merged.recipe.file.gaudi, merged.recipe.location / "gaudi" / "setup"
    lines = [(in_setup / index, line) for index, line in enumerate(gaudi.setup)]
    background = [location for location, line in lines if in_background(line)]
    if not background:
        return ()
    named = {f"{match[1]}_URL" for match in map(SETTING.fullmatch, merged.env) if match}
    named |= {URL_BY_PORT[gaudi.port]} if gaudi.port in URL_BY_PORT else set()
    names = tuple(sorted(named - merged.env.keys() - merged.removed_env))

    own_port = "the engine listens on $GAUDI_FLEET_PORT"
    advice = f"it finds the engine through {', '.join(names)}" if names else f"{own_port}, and not on 8000"
    report.note(background[0], "this runs beside the engine, which is admitted without waiting for it", advice)
    for location, text in (*lines, *((merged.env_locations[name], value) for name, value in merged.env.items())):
        if USUAL_ADDRESS.search(text):
            report.note(location, "port 8000 of the host is not this engine's", f"{own_port}, which `setup` can read")
    return names
