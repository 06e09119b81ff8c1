"""Tests that draining a real vLLM replica waits for requests in flight, and not for idle connections."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.rig import wait_for
from lab.traffic import call
from support import callers


def read_to_end(line):
    line.settimeout(600)
    with line.makefile("rb") as reply:
        return next((each for each in reply if b"[DONE]" in each), b"")


@pytest.mark.parametrize("image", ["v0.26.0", "v0.30.0"])
def test_a_hold_waits_for_a_direct_stream_and_not_for_idle_connections(rig, image):
    rig.converge(text={"image": image, "allow_downtime": True, "drain_timeout": "5m"})
    (replica,) = rig.replicas()
    address = rig.lab.hosts[replica.host].address, replica.port
    body = json.dumps({"prompt": "Once upon a time", "max_tokens": 60, "ignore_eos": True, "stream": True}).encode()
    with contextlib.ExitStack() as stack:

        def open_(client):
            return call(rig.lab, lambda: stack.enter_context(client))

        for client in (callers.silent(address), callers.poller(address, interval=0.5)):
            open_(client)
        # With its core stopped, the stream is silent and the gauges are stale, as in a step that takes minutes.
        rig.signal_core(replica, "STOP")
        try:
            line = open_(callers.sending(address, callers.head(body) + body, b"HTTP/1.1 200"))
            hold = rig.start("gaudi-fleet", "hold", "inventory/lab.py", replica.name, "--reason", "a drain")
            wait_for(lambda: hold.output.count("draining") > 1 or hold.process.poll() is not None, "a reminder")
            assert hold.process.poll() is None, hold.output
        finally:
            rig.signal_core(replica, "CONT")
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(read_to_end, line)
            assert "drained" in hold.ends()
            assert answer.result(timeout=1)
    rig.cli("unhold", replica.name)
