"""Tests that real HAProxy ends connections whose client or host has gone, and keeps those that are only slow."""

import contextlib
import http.client
import json
import socket
import time

import pytest

from gaudi_fleet.render import haproxy
from support.balancer import finish
from support.standin import free_port, until

from .conftest import CHAT, STAY, STREAM, VANISH, chat, from_command, pull_cable, running, services

PATIENCE = 2  # seconds, in place of the real timeouts


@pytest.fixture(params=["own port", pytest.param("reader", marks=pytest.mark.full)])
def begin(request, deploy, engines, release, monkeypatch):
    """Give a function that starts a request, by the shortest way to an engine or the longest."""
    monkeypatch.setattr(haproxy, "LOST_CLIENT_TIMEOUT", PATIENCE, raising=False)
    monkeypatch.setattr(haproxy, "LOST_ENGINE_TIMEOUT", PATIENCE, raising=False)
    short = request.param == "own port"
    balancer = deploy({"services": services(), **({} if short else {"endpoint": {"port": free_port()}})})

    def begin(headers):
        before, body = running(engines), chat(text="x" * (1 if short else 2_000_000))
        client = balancer.begin(CHAT, body, service="gemma" if short else None, headers=headers)
        (engine,) = until(lambda: set(running(engines)) - set(before))
        return client, engine

    begin.balancer = balancer
    return begin


def test_a_client_that_hangs_up_ends_its_request(begin, engines):
    for headers in (STAY, STREAM):
        client, _ = begin(headers)
        client.close()
        until(lambda: not running(engines), seconds=5)


def test_a_vanished_host_or_client_ends_its_requests_and_a_silent_one_does_not(begin, engines, release):
    silent, _ = begin(STAY)
    waiting, engine = begin(STAY)
    lost_clients = [begin(STAY), begin(STREAM)]
    pull_cable(engine)
    # Keep-alives are not sent while data waits for its acknowledgement.
    sending = begin.balancer.begin(CHAT, chat(text="x" * 900_000), service="gemma", headers=VANISH)
    for client, _ in lost_clients:
        pull_cable(client.sock)

    for client in (waiting, sending):
        reply = finish(client)
        assert (reply.status, reply.json["type"], reply.json["error"]["code"]) == (502, "error", 502)
        assert reply.headers["retry-after"] == "5"
    until(lambda: not any(engine in running(engines) for _, engine in lost_clients), seconds=10)
    release()
    assert finish(silent).status == 200


@pytest.mark.full
def test_a_stream_from_a_vanished_host_ends_in_an_error(begin):
    client, engine = begin(STREAM)
    response = client.getresponse()
    pull_cable(engine)
    with pytest.raises(http.client.IncompleteRead):
        response.read()


def test_a_key_is_checked_before_the_body_is_read(deploy):
    balancer = deploy({"services": services({"api_keys": [from_command("right")]})})
    for extra in ({}, {"Expect": "100-continue"}):
        upload = balancer.begin(CHAT, b"{", service="gemma", headers={"Content-Length": "900000", **extra})
        upload.sock.settimeout(5)
        with contextlib.closing(upload):
            assert upload.sock.recv(12) == b"HTTP/1.1 401"


@pytest.mark.full
def test_an_upload_may_be_slower_than_every_timeout(deploy, monkeypatch):
    monkeypatch.setattr(haproxy, "LOST_CLIENT_TIMEOUT", PATIENCE)
    fleet = {"services": services(), "endpoint": {"port": free_port()}, "timers": {"check_timeout": "1s"}}
    balancer, uploads = deploy(fleet), []
    for service, size in (("gemma", 10), ("gemma", 3_000_000), (None, 10), (None, 3_000_000)):
        body = json.dumps(chat(text="x" * size)).encode()
        uploads.append(balancer.begin(CHAT, body[:-5], service=service, headers={"Content-Length": len(body)}))
    time.sleep(3 * PATIENCE)
    for upload in uploads:
        upload.send(body[-5:])
        assert finish(upload).status == 200


@pytest.mark.full
def test_few_refused_uploads_without_a_key_keep_their_buffers(deploy):
    balancer = deploy({"services": services({"api_keys": [from_command("right")]})})
    uploads = [balancer.begin(CHAT, b"", service="gemma", headers={"Content-Length": "900000"}) for _ in range(80)]
    assert {upload.sock.recv(12, socket.MSG_PEEK) for upload in uploads} == {b"HTTP/1.1 401"}
    until(lambda: 0 < balancer.sessions("door:reply") <= 64, seconds=5)
    assert {finish(upload).json["error"]["code"] for upload in uploads} == {401}
