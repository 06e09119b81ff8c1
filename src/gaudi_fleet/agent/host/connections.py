"""Reads the kernel's counters for each TCP connection to a local port, as `ss --info` does.

They show which side sent last on a connection, and how many bytes, with no help from the program that owns it.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

# These are from linux/netlink.h, linux/inet_diag.h and linux/tcp.h. See sock_diag(7).
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, DUMP_REQUEST, ERROR, DONE = 4, 20, 0x301, 2, 3
INET_DIAG_INFO, ESTABLISHED = 2, 1
HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
REQUEST = struct.Struct("=BBBxI2s46x")  # inet_diag_req_v2: family, protocol, extensions, states, local port
SOCKET = struct.Struct("=44xQ8xI8x")  # inet_diag_msg: cookie, write queue
ATTRIBUTE = struct.Struct("=HH")  # rtattr: length, type
TCP_INFO = struct.Struct("=44xI4xI72xQ64xQ")  # tcp_info: last_data_sent, last_data_recv, bytes_received, bytes_sent


@dataclass(frozen=True)
class Connection:
    """One connection as its server sees it. The numbers are bytes."""

    received: int
    sent: int
    undelivered: int  # What the server has written, and the client has not acknowledged.
    client_spoke_last: bool


def to_port(port: int) -> dict[int, Connection]:
    """Return the established connections to a local port, by socket cookie, which the kernel never reuses."""
    return dict(found for family in (socket.AF_INET, socket.AF_INET6) for found in map(_parse, _dump(family, port)))


def _dump(family: int, port: int) -> Iterator[bytes]:
    wanted = 1 << (INET_DIAG_INFO - 1), 1 << ESTABLISHED, port.to_bytes(2, "big")
    request = REQUEST.pack(family, socket.IPPROTO_TCP, *wanted)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(HEADER.pack(HEADER.size + len(request), SOCK_DIAG_BY_FAMILY, DUMP_REQUEST) + request)
        while True:
            for kind, body in _records(HEADER, kernel.recv(1 << 16)):
                if kind in (DONE, ERROR):
                    if error := -struct.unpack_from("=i", body)[0]:
                        raise OSError(error, os.strerror(error))
                    return
                yield body


def _parse(message: bytes) -> tuple[int, Connection]:
    cookie, undelivered = SOCKET.unpack_from(message)
    info = dict(_records(ATTRIBUTE, message[SOCKET.size :]))[INET_DIAG_INFO]
    since_sent, since_received, received, sent = TCP_INFO.unpack_from(info)
    return cookie, Connection(received, sent, undelivered, not sent or since_received < since_sent)


def _records(header: struct.Struct, data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and body of each netlink message or attribute. Each is padded to a multiple of four bytes."""
    offset = 0
    while offset < len(data):
        length, kind, *_ = header.unpack_from(data, offset)
        yield kind, data[offset + header.size : offset + length]
        offset += (length + 3) & ~3
