"""Tests a host's network helpers: listening ports, connection counts, parallel calls and reachability checks."""

import socket
import threading

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.host import network
from gaudi_fleet.agent.model.doctor import REFUSED, TcpAddress
from gaudi_fleet.agent.queries import reach


def test_a_port_is_seen_listening_and_each_open_connection_to_it_is_counted():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        port = address[1]
        assert (port in network.listening(), network.connections()[port]) == (True, 0)
        with socket.create_connection(address), socket.create_connection(address):
            assert network.connections()[port] == 2
    assert port not in network.listening()


def test_a_port_accepts_connections_only_once_something_listens_on_it():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))  # vLLM binds its port long before it listens.
        assert not network.accepts_connections(server.getsockname()[1])
        server.listen()
        assert network.accepts_connections(server.getsockname()[1])


def test_parallel_work_leaves_out_what_fails_and_what_is_late():
    released = threading.Event()

    def work(item):
        if item == "failing":
            raise OSError
        return released.wait(30) if item == "late" else item.upper()

    assert network.in_parallel(work, ["a", "failing", "late", "b"], 1) == {"a": "A", "b": "B"}
    released.set()


def test_parallel_work_gets_through_more_items_than_it_has_threads(monkeypatch):
    monkeypatch.setattr(network, "MAX_THREADS", 2)
    assert network.in_parallel(str, range(9), 30) == {number: str(number) for number in range(9)}


def test_a_balancer_names_the_gates_and_engines_that_it_cannot_reach(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in (server, unused)]
        assert reach.connect_errors(tuple(TcpAddress("127.0.0.1", port) for port in ports), 5) == (None, REFUSED)
        # In slot 0 both listen, in slot 1 only the engine does, and in slot 2 only the gate.
        monkeypatch.setattr(paths, "gate_port", lambda slot: ports[slot == 1])
        monkeypatch.setattr(paths, "engine_port", lambda slot: ports[slot == 2])
        reach.check_reach((reach.Gate("127.0.0.1", 0, True), reach.Gate("127.0.0.1", 1, False)), 5)
        for slot, silent in ((1, "gate"), (2, "engine")):
            refused = rf"^the {silent} at 127.0.0.1:{ports[1]} does not answer here \(refused\);"
            with pytest.raises(HostError, match=refused):
                reach.check_reach((reach.Gate("127.0.0.1", slot, True),), 5)


def test_the_test_of_a_port_comes_from_another_address_so_that_it_cannot_connect_to_itself():
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert network.accepts_connections(server.getsockname()[1])
        connection, (source, _) = server.accept()
        connection.close()
    assert source != "127.0.0.1"
