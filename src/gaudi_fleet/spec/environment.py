"""Checks the engine's environment variables: refuses reserved names and secrets, and notes those with no effect."""

from __future__ import annotations

import re
from collections.abc import Mapping

from gaudi_fleet.spec.locations import Diagnostics, Location
from gaudi_fleet.spec.model import COOKBOOK

OURS, SECRET = "is set by gaudi-fleet", "is a secret, and would be written to the hosts as plain text"
BASH_VARIABLES = (
    *("BASH(OPTS|PID|_.*)?", "DIRSTACK", "EPOCH(REALTIME|SECONDS)", "E?UID", "FUNCNAME", "GROUPS", "HISTCMD", "IFS"),
    *("LINENO", "(OLD)?PWD", "OPTIND", "PIPESTATUS", "PPID", "S?RANDOM", "SECONDS", "SHELLOPTS", "SHLVL", "_"),
)
REFUSED = {
    "HABANA_VISIBLE_.*": (OURS, "remove it; the planner chooses cards, and `hosts` says on which hosts"),
    "VLLM_PORT": (OURS, "remove it; clients use the service's `port`"),
    "GAUDI_FLEET_PORT": (OURS, "remove it; clients use the service's `port`"),
    "|".join(BASH_VARIABLES): (
        "belongs to bash, which starts the engine and would not pass it on as written",
        "rename it",
    ),
    "COOKBOOK": (OURS, "remove it; `fixes.pack` names another checkout"),
    "VLLM_API_KEY": (SECRET, "use the service's `api_keys`"),
    "(HF|HUGGING_?FACE)(_.*)?_TOKEN": (SECRET, "use `weights.token`"),
    "(.*_)?((API|ACCESS|AUTH)_(KEY|TOKEN)|SECRET(_KEY)?|PASSWORD)": (SECRET, "put it in a file under `mounts`"),
}
RESPONSE_STORE = "VLLM_ENABLE_RESPONSES_API_STORE"
HUB_TOKEN = re.compile("hf_[A-Za-z0-9]{30,}")

# The two patterns below come from the source of vLLM and vllm-gaudi at this version.
# Later versions have not been checked.
CHECKED = "v0.26.0"
UNREAD = re.compile(
    "VLLM_(GRAPH_(PROMPT_RATIO|PROMPT_STRATEGY|DECODE_STRATEGY)|RPC_TIMEOUT|ENGINE_ITERATION_TIMEOUT_S)"
)
LINEAR_ONLY = re.compile("VLLM_(?!PROMPT_(BS|CTX)_BUCKET_MAX)(PROMPT|DECODE)_[A-Z]+_BUCKET_(MIN|STEP|MAX)")


def is_true(value: str | None) -> bool:
    """Read a boolean variable as vllm-gaudi does."""
    return (value or "").lower() in ("true", "t", "1", "yes", "y", "on")


def check_env(env: Mapping[str, str], locations: Mapping[str, Location], report: Diagnostics) -> None:
    """Refuse variables that gaudi-fleet or bash sets, and any that look like a secret."""
    if is_true(env.get(RESPONSE_STORE)):
        what = "keeps each response in one replica, and balancers may send the follow-up to another replica"
        report.note(locations[RESPONSE_STORE], what, "have clients send the whole conversation")
    for name, value in env.items():
        if refusal := next((REFUSED[pattern] for pattern in REFUSED if re.fullmatch(pattern, name)), None):
            report.refuse(locations[name], *refusal)
        elif HUB_TOKEN.fullmatch(value):
            report.refuse(locations[name], SECRET, "use `weights.token`")
        elif re.search(r"\$\{?COOKBOOK\b", value):
            report.note(locations[name], "$COOKBOOK is not expanded in `env`", f"write {COOKBOOK}")


def note_unused(env: Mapping[str, str], locations: Mapping[str, Location], report: Diagnostics) -> None:
    """Note the variables in `locations` that the engine receives but ignores."""
    legacy = env.get("VLLM_EXPONENTIAL_BUCKETING")
    exponential = env.get("VLLM_BUCKETING_STRATEGY", "exp") == "exp" if legacy is None else is_true(legacy)
    unused = {UNREAD: "read by nothing"} | ({LINEAR_ONLY: "ignored with exponential buckets"} if exponential else {})
    for pattern, why in unused.items():
        if names := [name for name in locations if name in env and pattern.fullmatch(name)]:
            likewise = f"so are {', '.join(names[1:])}" if names[1:] else ""
            report.note(locations[names[0]], f"{why}, as of {CHECKED}", likewise)
