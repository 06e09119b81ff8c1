"""The kernel's view of TCP ports. It sees slow uploads and new requests, which the engine's counters miss."""

from __future__ import annotations

import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..errors import HostError
from ..model.doctor import REFUSED, Endpoint
from ..rpc.calls import query

ESTABLISHED, SYN_RECEIVED, LISTENING = "01", "03", "0A"


def connections() -> Counter[int]:
    return _ports(ESTABLISHED, SYN_RECEIVED)


def listening() -> set[int]:
    return set(_ports(LISTENING))


def _ports(*states: str) -> Counter[int]:
    tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
    row = re.compile(rf"\n *\d+: \w+:(\w+) \S+ (?:{'|'.join(states)}) ")  # number, local address, remote address, state
    return Counter(int(port, 16) for table in tables for port in row.findall(table.read_text()))


T = TypeVar("T")


@dataclass(frozen=True)
class Gate:
    address: str
    port: int
    listening: bool  # or else it is still to be installed


@query
def check_reach(gates: tuple[Gate, ...], timeout: float) -> None:
    """A reload with a wrong address would succeed, and leave clients with nothing."""

    def fault(gate: Gate) -> str:
        if not (address := _address_of(gate.address)):
            return f"{gate.address} has no IPv4 address here"
        try:
            if gate.listening:
                socket.create_connection((address, gate.port), timeout).close()
        except OSError as error:
            return f"the gate at {gate.address}:{gate.port} does not answer here ({error})"
        return ""

    if faults := sorted(set(filter(None, _in_parallel(fault, gates)))):
        raise HostError(f"{', '.join(faults)}; check the network, or set the host data `fleet_address`")


@query(timeout_factor=4)
def look_up(names: tuple[str, ...]) -> dict[str, str]:
    """The IPv4 address that each name has on this host. A name that has none is left out."""
    return {name: address for name, address in zip(names, _in_parallel(_address_of, names), strict=True) if address}


def _address_of(name: str) -> str:
    try:
        return socket.gethostbyname(name)
    except (OSError, UnicodeError):
        return ""


def _in_parallel(work: Callable[[T], str], items: tuple[T, ...]) -> list[str]:
    from concurrent.futures import ThreadPoolExecutor  # not for every survey

    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(work, items))


@query
def connect_errors(doors: tuple[Endpoint, ...], timeout: float) -> tuple[str, ...]:
    """For each, why it does not open, or nothing. All at once, since a firewall makes each wait out the timeout."""
    answers = [f"no answer within {timeout:g} s"] * len(doors)

    def attempt(number: int, door: Endpoint) -> None:
        try:
            socket.create_connection((door.address, door.port), timeout).close()
            answers[number] = ""
        except TimeoutError:
            pass
        except (OSError, UnicodeError) as error:
            answers[number] = REFUSED if isinstance(error, ConnectionRefusedError) else str(error)

    # Not a pool, which would wait for a name server that has no timeout of ours.
    threads = [threading.Thread(target=attempt, args=each, daemon=True) for each in enumerate(doors)]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + timeout
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return tuple(answers)
