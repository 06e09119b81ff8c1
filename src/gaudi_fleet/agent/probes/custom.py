"""Runs the custom probes (engine checks) that an operator defines in YAML: a question with its answer, or a command."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections.abc import Mapping
from typing import Any

from ..model.probes import EngineFeatures
from .failures import ProbeFailure, WrongAnswer, excerpt
from .probe import Probe, ProbeClient
from .retries import with_retries
from .settings import Setting, SettingError, list_of, text

OUTPUT_TAIL = 4096  # bytes kept from the end of a command's output


def validate(name: str, given: Mapping[str, Any], subject: EngineFeatures) -> None:
    """Raise `SettingError` unless the settings hold either a command, or both a question and its answer."""
    if "command" in given:
        if given.keys() & {"question", "answer"}:
            raise SettingError(name, "command", "a probe is a command or a question, not both; split it in two")
        return
    for key in ("question", "answer"):
        if key not in given:
            raise SettingError(name, None, f"{key} is missing; give question and answer, or command")
    if not subject.generates:
        raise SettingError(name, "question", "an embedder or a reranker answers no question; use command")


def check(client: ProbeClient) -> str:
    if client.settings["command"]:
        return _command(client)
    if not client.settings["question"]:
        raise ProbeFailure("", "a probe that this version knows", "an unknown one", "a suite from a newer gaudi-fleet")
    return with_retries(lambda: _question(client))


def _question(client: ProbeClient) -> str:
    """Ask the operator's question, and look for the answer as whole words, so that 14 does not match 144 or 14.5."""
    question, answer = client.settings["question"], client.settings["answer"].strip()
    content = client.answer(excerpt(question), question).content
    if not re.search(rf"(?<!\w)(?<!\d[.,]){re.escape(answer)}(?!\w|[.,]\d)", content, re.IGNORECASE):
        raise WrongAnswer(excerpt(question), excerpt(answer), excerpt(content))
    return excerpt(content)


def _command(client: ProbeClient) -> str:
    """Run the operator's command with the engine's address in its environment. It passes with exit status 0."""
    import shlex
    import subprocess
    import tempfile

    command, timeout, transport = client.settings["command"], client.settings["timeout"], client.transport
    request, deadline = shlex.join(command), time.monotonic() + timeout
    env = {
        **os.environ,
        "OPENAI_BASE_URL": f"{transport.url}/v1",
        "OPENAI_API_KEY": transport.api_key or "none",
        "OPENAI_MODEL": client.subject.model,
    }
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            raise ProbeFailure(request, "exit status 0", f"no start: {error.strerror}", "the command's path") from None
        while process.poll() is None and time.monotonic() < deadline and not transport.aborted.wait(0.02):
            pass
        status = process.poll()
        if status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_TAIL))
        printed = excerpt(transport.redact(output.read().decode(errors="replace")))
    if status != 0:
        got = f"a timeout after {timeout:g} s" if status is None else f"exit status {status}"
        raise ProbeFailure(request, "exit status 0", f"{got}; it printed {printed}")
    return f"exit status 0; it printed {printed}"


PROBE = Probe(
    "own",
    "the expected answer, or exit status 0",
    check,
    applies=lambda subject, settings: True,
    settings={"question": Setting(text), "answer": Setting(text), "command": Setting(list_of(text))},
)
