"""Tests the remote procedure calls to the agent, gaudi-fleet's program on each host.

It covers which calls the agent accepts, which need the host's deploy lock, and which types can be sent.
"""

import importlib
import inspect
import json
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from gaudi_fleet import agent
from gaudi_fleet.agent import codec, main, paths, process, store
from gaudi_fleet.agent.host import haproxy, ledger, weights
from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.job import Holder, JobState
from gaudi_fleet.agent.model.ledger import FileChoice, Ledger, Revision
from gaudi_fleet.agent.model.swap import SwapOrder, SwapOutcome
from gaudi_fleet.agent.rpc import calls, job_runner, lock, server
from gaudi_fleet.errors import FleetError
from gaudi_fleet.remote.link import Link, StateTooNew
from support import STORED

MODULES = [importlib.import_module(each.name) for each in pkgutil.walk_packages(agent.__path__, f"{agent.__name__}.")]
DECLARED = {each.name: each for module in MODULES for each in vars(module).values() if isinstance(each, calls.Call)}
ME = Holder("ops", "deploy", 0, 45)


@pytest.fixture
def link(tmp_path, monkeypatch):
    """A link whose host is this process, with the host's files in a temporary folder and no systemd."""
    for name in ("RUN", "LOCK", "JOBS", "LEDGER", "SWAPS"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    monkeypatch.setattr(lock, "_held", None)
    monkeypatch.setattr(job_runner, "_running", None)
    monkeypatch.setattr(process, "run", lambda *systemd_run: job_runner.work(systemd_run[-1]))
    monkeypatch.setattr(swap, "_shutting_down", lambda: False)
    link = Link(MagicMock(), 30)
    link.timeouts = []
    link._exchange = lambda request, timeout: link.timeouts.append(timeout) or json.loads(server.reply_to(request))
    yield link
    if lock._held:
        lock._held[0].close()


@pytest.mark.parametrize("name", DECLARED)
def test_every_declared_call_is_found_by_its_name_and_has_types_that_can_be_decoded(name):
    call = DECLARED[name]
    assert calls.parse(json.dumps({"call": name, "arguments": {}}))[0] is call
    hints = codec.hints(call.function)
    assert set(hints) == {*inspect.signature(call.function).parameters, "return"}
    assert all(map(codec.decoder, hints.values()))


@pytest.mark.parametrize("command", main.COMMANDS)
def test_every_command_that_a_unit_runs_exists(command):
    module, function = main.COMMANDS[command]
    assert inspect.isfunction(getattr(importlib.import_module(f"{agent.__name__}.{module}"), function))


def test_only_these_calls_change_a_host_without_the_lock():
    unlocked = {name for name, call in DECLARED.items() if isinstance(call, calls.UnlockedChange)}
    assert unlocked == {"rpc.lock.take", "host.images.read", "host.images.read_and_record"}


def test_a_change_is_refused_until_the_lock_is_taken(link):
    with pytest.raises(FleetError, match="does not hold the lock"):
        link.call(ledger.write, Ledger(7))
    assert link.call(ledger.read) is None
    assert link.call(lock.take, ME) is None
    link.call(ledger.write, ledger=Ledger(7))
    assert link.call(ledger.read) == Ledger(7)


def test_a_job_needs_the_lock_and_is_never_run_as_a_plain_call(link):
    with pytest.raises(FleetError, match="does not hold the lock"):
        link.job("swap-a", print, swap.run, None)
    link.call(lock.take, ME)
    with pytest.raises(FleetError, match=r"jobs\.swap\.run runs only as a job"):
        link.call(swap.run, None)
    with pytest.raises(FleetError, match="is not declared as a job"):
        link.job("write", print, ledger.write, Ledger(7))


def test_a_function_that_is_not_declared_is_not_run(link):
    with pytest.raises(FleetError, match=r"jobs\.swap\.job_name is not a declared call"):
        link.send(json.dumps({"call": "jobs.swap.job_name", "arguments": {"replica": "a"}}), 30)


def test_arguments_arrive_by_name_and_one_left_out_takes_its_default(link, monkeypatch):
    def resolve(hub: weights.Hub, model: str, choice: FileChoice = weights.DEFAULT_CHOICE) -> Revision:
        return Revision(model, hub.endpoint, "", choice=choice)

    monkeypatch.setattr(weights.resolve, "function", resolve)
    assert link.call(weights.resolve, model="m", hub=weights.Hub("h")) == Revision("m", "h", "", choice=FileChoice())
    assert link.call(weights.resolve, weights.Hub("h"), "m", choice=FileChoice("pt")).choice == FileChoice("pt")


def test_a_call_waits_as_long_as_it_is_declared_to_unless_the_caller_says_otherwise(link, monkeypatch):
    monkeypatch.setattr(ledger.read, "timeout_factor", weights.resolve.timeout_factor)
    link.call(ledger.read)
    link.within(600).call(ledger.read)
    link.call(server.heartbeat)
    assert link.timeouts == [120, 600, 30]


def test_a_slow_reload_of_a_balancer_is_not_taken_for_lost_contact(link):
    """The fault search saw a reload take 11 s on a busy machine, with an `ssh_timeout` of 6 s."""

    def send(request, timeout):
        assert timeout > 11

    link.timeout, link.send = 6, send
    link.call(haproxy.apply, "agent.pyz", (), "a description")


def test_a_bug_in_a_call_or_a_job_is_reported_with_its_traceback_and_the_lock_is_kept(link, monkeypatch):
    def broken() -> None:
        raise KeyError("slot")

    link.call(lock.take, ME)
    monkeypatch.setattr(ledger.read, "function", broken)
    monkeypatch.setattr(swap.run, "function", broken)
    for attempt in (lambda: link.call(ledger.read), lambda: link.job("swap-a", print, swap.run)):
        with pytest.raises(FleetError) as raised:
            attempt()
        (problem,) = raised.value.problems
        assert problem.what == "the agent failed unexpectedly with KeyError: 'slot'"
        assert "in broken" in problem.next_step
    assert lock.is_held()


@pytest.mark.parametrize("last", [ValueError("Invalid header value b'Bearer hf_secret'"), KeyError("slot")])
def test_a_secret_that_an_exception_quotes_is_neither_sent_nor_stored(link, monkeypatch, last):
    def broken() -> None:
        raise last from ValueError("proxy URL with no authority: 'http:/ops:" + "hf_" + "secret'")

    link.call(lock.take, ME)
    monkeypatch.setattr(ledger.read, "function", broken)
    monkeypatch.setattr(swap.run, "function", broken)
    for attempt in (lambda: link.call(ledger.read), lambda: link.job("swap-a", print, swap.run)):
        with pytest.raises(FleetError, match=f"failed unexpectedly with {type(last).__name__}") as raised:
            attempt()
        assert "hf_secret" not in str(raised.value.problems)
    assert "hf_secret" not in (paths.JOBS / "swap-a.json").read_text()


def test_state_from_a_newer_version_is_an_error_of_its_own_kind_with_no_traceback(link):
    paths.LEDGER.write_text('{"format": 2}')
    with pytest.raises(StateTooNew) as raised:
        link.call(ledger.read)
    assert raised.value.problems[0].next_step == ""


def test_a_swap_that_the_released_agent_began_is_resumed_after_a_reboot(link, monkeypatch):
    sample = STORED / "format-1/swap.json"
    store.write(paths.SWAPS / "left.json", sample.read_bytes())
    order, carried_out = store.load(SwapOrder, sample), []
    monkeypatch.setattr(swap, "_carry_out", lambda order: carried_out.append(order) or SwapOutcome(cut=2))
    swap.resume_all()
    assert carried_out == [order]
    assert swap.run.result(json.loads(link.follow(f"swap-{order.name}", print).value)) == SwapOutcome(cut=2)


@pytest.mark.parametrize("kind", [dict[str, JobState], Mapping[str, JobState]])
def test_dataclasses_are_decoded_inside_any_container(kind):
    assert codec.decode(list[kind], [{"a": {"name": "a"}}]) == [{"a": JobState("a")}]


@pytest.mark.parametrize(
    "kind", [set[str], bytes, Path, dict[int, str], tuple[int, str], int | str, list[bytes] | None]
)
def test_a_type_that_cannot_be_decoded_is_refused_whatever_the_data(kind):
    with pytest.raises(codec.UnsupportedType):
        codec.decode(kind, None)
