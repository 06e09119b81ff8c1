"""Connects to SSH host aliases as pyinfra does, and prints which jump hosts each connection went through.

The aliases are its arguments, the ssh_config comes on stdin, and it runs the SSH servers itself, on loopback.
It is a program because pyinfra needs the standard library patched for gevent.
"""

import json
import socket
import sys
from pathlib import Path

import pyinfra_cli  # noqa: F401

# isort: split
import gevent
import paramiko
from pyinfra.connectors import ssh

from gaudi_fleet.remote.ssh_config import take_over_jumps

KEY = paramiko.ECDSAKey.generate()
LISTENERS = {name: socket.create_server(("127.0.0.1", 0)) for name in ("outer", "inner", "target")}
PORTS = {name: listener.getsockname()[1] for name, listener in LISTENERS.items()}
jumps = []


class Server(paramiko.ServerInterface):
    """Admits any key, and forwards only to the other servers here."""

    def __init__(self, name):
        self.name, self.destination = name, None

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_direct_tcpip_request(self, chanid, origin, destination):
        names = {("127.0.0.1", port): name for name, port in PORTS.items()}
        if destination not in names:
            return paramiko.OPEN_FAILED_CONNECT_FAILED
        self.destination = destination
        jumps.append(f"{self.name} > {names[destination]}")
        return paramiko.OPEN_SUCCEEDED


def copy(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)


def attend(name, connection):
    transport, server = paramiko.Transport(connection), Server(name)
    transport.add_server_key(KEY)
    transport.start_server(server=server)
    if channel := transport.accept(30):
        onward = socket.create_connection(server.destination)
        gevent.spawn(copy, onward, channel)
        copy(channel, onward)


def listen(name):
    while True:
        gevent.spawn(attend, name, LISTENERS[name].accept()[0])


def jumps_to(alias):
    jumps.clear()
    ssh.SSHClient().connect(alias, _pyinfra_ssh_config_file="ssh_config", timeout=20)
    return list(jumps)


if __name__ == "__main__":
    KEY.write_private_key_file("key")
    Path("ssh_config").write_text(sys.stdin.read().format(**PORTS))
    for each in LISTENERS:
        gevent.spawn(listen, each)
    take_over_jumps()
    print(json.dumps({alias: jumps_to(alias) for alias in sys.argv[1:]}))
