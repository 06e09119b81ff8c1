"""Tests which connections and requests a replica's drain waits for, with real sockets and a fake vLLM on loopback."""

import contextlib
import errno
from functools import partial
from types import SimpleNamespace

import pytest

from gaudi_fleet.agent import drain, paths
from gaudi_fleet.agent.host import connections
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.agent.probes import counters
from support import callers
from support.standin import EMBEDDER, PLAIN, RERANKER, serving, until

NO_REQUESTS = (
    callers.silent,
    callers.idle_after_a_request,
    callers.poller,
    partial(callers.poller, interval=0.005, keep_alive=False),
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("engine")) as engine:
        yield engine


@pytest.fixture
def engine(shared, monkeypatch):
    monkeypatch.setattr(drain, "WATCH_SECONDS", 0.1)
    yield shared
    shared.set_faults()
    until(lambda: counters.pending(shared.url, up_to_date=False) == 0)


@contextlib.contextmanager
def connected(engine, *clients):
    with contextlib.ExitStack() as stack:
        for client in clients:
            stack.enter_context(client(("127.0.0.1", engine.port)))
        yield


def cut_by_a_drain(engine, monkeypatch, drain_timeout):
    monkeypatch.setattr(paths, "engine_port", lambda slot: engine.port)
    monkeypatch.setattr(drain, "read_view", lambda replica: SimpleNamespace(believers=0))
    return drain.drain(SimpleNamespace(slot=0, timers=Timers(check_interval=0.01), drain_timeout=drain_timeout))


def test_silent_and_idle_connections_and_pollers_do_not_hold_up_a_drain(engine, monkeypatch):
    with connected(engine, *NO_REQUESTS):
        assert cut_by_a_drain(engine, monkeypatch, drain_timeout=20) == 0


@pytest.mark.parametrize("kind", [EMBEDDER, RERANKER])
def test_a_poller_does_not_hold_up_the_drain_of_a_model_that_generates_nothing(tmp_path, monkeypatch, kind):
    with serving(tmp_path, kind) as engine, connected(engine, callers.poller):
        assert cut_by_a_drain(engine, monkeypatch, drain_timeout=20) == 0


@pytest.mark.parametrize("client", [callers.slow_upload, callers.invited_upload, callers.unstreamed, callers.streamed])
def test_a_request_is_waited_for_and_only_it_counts_as_cut(engine, monkeypatch, client):
    with connected(engine, client, callers.silent, callers.idle_after_a_request):
        assert cut_by_a_drain(engine, monkeypatch, drain_timeout=0.2) == 1


@pytest.mark.parametrize("fault", ["stall", "idle-stall"])
def test_a_stream_that_is_silent_is_a_request_even_before_the_gauges_count_it(engine, monkeypatch, fault):
    monkeypatch.setattr(counters, "REPLY_SECONDS", 0.3)
    engine.set_faults(fault)
    with connected(engine, callers.streamed):
        assert drain.requests_in_flight(engine.port) == 1


def test_a_stream_that_waits_in_the_queue_counts_beside_the_one_that_runs(tmp_path, monkeypatch):
    with serving(tmp_path, PLAIN, "--max-num-seqs", "1") as engine:  # noqa: SIM117
        with connected(engine, callers.streamed, callers.streamed, callers.silent):
            assert cut_by_a_drain(engine, monkeypatch, drain_timeout=0) == 2


def test_every_connection_that_was_used_counts_if_the_engine_has_no_gauges(tmp_path):
    with serving(tmp_path, PLAIN, "--disable-log-stats") as engine:  # noqa: SIM117
        with connected(engine, callers.poller, callers.silent):
            assert drain.requests_in_flight(engine.port) == 1


def test_every_connection_counts_if_the_kernel_has_no_counters(engine, monkeypatch):
    def refuse(port):
        raise OSError(errno.EPROTONOSUPPORT, "Protocol not supported")

    monkeypatch.setattr(connections, "to_port", refuse)
    with connected(engine, callers.silent):
        assert drain.requests_in_flight(engine.port) >= 1
