import socket

from gaudi_fleet.agent.host import network


def test_a_port_is_seen_listening_and_each_open_connection_to_it_is_counted():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        port = address[1]
        assert (port in network.listening(), network.connections()[port]) == (True, 0)
        with socket.create_connection(address), socket.create_connection(address):
            assert network.connections()[port] == 2
    assert port not in network.listening()
