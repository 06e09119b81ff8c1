"""The operator's own probes: a question with its answer, or a command."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections.abc import Mapping
from typing import Any

from ..model.probes import Subject
from .failures import Failure, Miss, excerpt
from .probe import Probe, Trial
from .retries import settle
from .settings import Setting, SettingError, list_of, text

OUTPUT_TAIL = 4096


def validate(name: str, given: Mapping[str, Any], subject: Subject) -> None:
    if "command" in given:
        if given.keys() & {"question", "answer"}:
            raise SettingError(name, "command", "a probe is a command or a question, not both; make two of it")
        return
    for key in ("question", "answer"):
        if key not in given:
            raise SettingError(name, None, f"{key} is missing; give question and answer, or command")
    if subject.embedding:
        raise SettingError(name, "question", "an embedding model answers no question; use command")


def check(trial: Trial) -> str:
    if trial.settings["command"]:
        return _command(trial)
    if not trial.settings["question"]:
        raise Failure("", "a probe that this version knows", "an unknown one", "a suite from a newer gaudi-fleet")
    return settle(lambda: _question(trial))


def _question(trial: Trial) -> str:
    question, answer = trial.settings["question"], trial.settings["answer"].strip()
    content = trial.answer(excerpt(question), question).content
    if not re.search(rf"(?<!\w)(?<!\d[.,]){re.escape(answer)}(?!\w|[.,]\d)", content, re.IGNORECASE):
        raise Miss(excerpt(question), excerpt(answer), excerpt(content))
    return excerpt(content)


def _command(trial: Trial) -> str:
    import shlex
    import subprocess
    import tempfile

    command, timeout, transport = trial.settings["command"], trial.settings["timeout"], trial.transport
    request, deadline = shlex.join(command), time.monotonic() + timeout
    env = {
        **os.environ,
        "OPENAI_BASE_URL": f"{transport.url}/v1",
        "OPENAI_API_KEY": transport.api_key or "none",
        "OPENAI_MODEL": trial.subject.model,
    }
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            raise Failure(request, "exit status 0", f"no start: {error.strerror}", "the command's path") from None
        while process.poll() is None and time.monotonic() < deadline and not transport.aborted.wait(0.02):
            pass
        status = process.poll()
        if status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_TAIL))
        said = excerpt(transport.redact(output.read().decode(errors="replace")))
    if status != 0:
        got = f"a timeout after {timeout:g} s" if status is None else f"exit status {status}"
        raise Failure(request, "exit status 0", f"{got}; it printed {said}")
    return f"exit status 0; it printed {said}"


PROBE = Probe(
    "own",
    "the expected answer, or exit status 0",
    check,
    applies=lambda subject, settings: True,
    settings={"question": Setting(text), "answer": Setting(text), "command": Setting(list_of(text))},
)
