"""Tests that `gaudi-fleet heal` yields a host's deploy lock to a person's command, with real agent processes."""

import contextlib
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.job import Holder
from gaudi_fleet.agent.rpc import lock, server

PERSON, HEAL = Holder("ops", "deploy", 0, 45), Holder("cron", "heal", 0, 45, gives_way=True)
# Its heartbeat stands for a change that takes a moment: it says that it has begun, and ends by writing a file.
AGENT = """
import sys, time
from pathlib import Path
from gaudi_fleet.agent import paths
from gaudi_fleet.agent.rpc import server

paths.RUN = Path(sys.argv[1])
paths.LOCK = paths.RUN / "lock"

def change() -> None:
    print("{}", flush=True)
    time.sleep(1)
    (paths.RUN / "changed").touch()

server.heartbeat.function = change
server.serve()
"""


def ask(agent, request):
    print(request, file=agent.stdin, flush=True)
    return json.loads(agent.stdout.readline()).get("value")


@pytest.fixture
def agents(tmp_path):
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        both = [stack.enter_context(subprocess.Popen([sys.executable, "-c", AGENT, tmp_path], **pipes)) for _ in "ab"]
        for agent in both:
            assert [agent.stdout.readline().strip() for _ in "12"] == ["", server.GREETING]
        yield both


def test_a_person_takes_the_lock_from_heal_once_its_call_has_ended_and_nobody_else_does(agents, tmp_path):
    healing, other = agents
    assert ask(healing, lock.take.request(HEAL)) is None
    assert ask(other, lock.take.request(replace(HEAL, owner="another")))["owner"] == "cron"
    ask(healing, server.heartbeat.request())
    assert ask(other, lock.take.request(PERSON)) is None
    assert (tmp_path / "changed").exists()
    assert healing.wait(10) == -lock.GIVE_WAY
