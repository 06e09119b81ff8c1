"""Tests the reader, a second HAProxy that routes requests whose `model` lies too deep in the body for the first."""

import json

import pytest

from support.balancer import finish
from support.standin import free_port, until

from .conftest import CHAT, STREAM, chat, key, running, services

LARGE = json.dumps(chat(text="x" * 1_100_000)).encode()
AT_ONCE = 64


def with_endpoint(deploy, **more):
    return deploy({"services": services(), "endpoint": {"port": free_port()}, **more})


def begin_upload(door, **options):
    """Send all of a large body but its last byte."""
    return door.begin(CHAT, LARGE[:-1], headers={"Content-Length": len(LARGE)}, **options)


def finish_upload(upload):
    upload.send(LARGE[-1:])
    return finish(upload)


def test_a_late_model_is_judged_in_a_fleet_with_keys_and_no_endpoint(deploy):
    door = deploy({"services": services(), "keys": {"a": key("a")}})
    bodies = (LARGE, chat("absent", "x" * 1_100_000))
    assert [door.send(CHAT, body, key="a", service="gemma").status for body in bodies] == [200, 404]
    lines = until(lambda: door.log()[1:] and door.log())
    assert [(line["port"], line["service"]) for line in lines] == [(door.port("gemma"), "gemma")] * 2


def test_while_the_reader_is_down_large_requests_are_told_so_and_logged(deploy):
    door = with_endpoint(deploy, timers={"check_timeout": "200ms"})  # The tries are this far apart.
    door.stop_reader()
    for service, path, kind in (
        (None, CHAT, "service_unavailable_error"),
        ("gemma", "/v1/messages", "overloaded_error"),
    ):
        reply = door.send(path, chat(text="x" * 10_000_000), service=service)
        assert (reply.status, reply.headers["retry-after"], reply.json["error"]["type"]) == (503, "5", kind)
        assert "large requests" in reply.json["error"]["message"]
    lines = until(lambda: door.log()[1:] and door.log())
    assert sorted((line["service"], line["status"], line["refusal"]) for line in lines) == [
        ("-", 503, "no_reader"),
        ("gemma", 503, "no_reader"),
    ]
    assert door.send(CHAT, chat()).status == 200


@pytest.mark.full
def test_an_answer_holds_no_place_in_the_reader(deploy, engines, release):
    door = with_endpoint(deploy)
    streams = [door.begin(CHAT, LARGE, headers=STREAM) for _ in range(AT_ONCE + 6)]
    until(lambda: len(running(engines)) == len(streams))
    release()
    assert {finish(stream).status for stream in streams} == {200}


@pytest.mark.full
def test_bodies_from_all_ports_wait_while_the_reader_is_full(deploy):
    door = with_endpoint(deploy)
    uploads = [begin_upload(door, service=service) for service in (None, "gemma") * (AT_ONCE // 2)]
    until(lambda: door.server_sessions("reader") == AT_ONCE)
    waiting = door.begin(CHAT, LARGE)
    waiting.sock.settimeout(1)
    with pytest.raises(TimeoutError):
        waiting.sock.recv(1)
    assert door.send(CHAT, chat()).status == 200

    waiting.sock.settimeout(30)
    uploads.pop().close()
    assert finish(waiting).status == 200
    assert {finish_upload(upload).status for upload in uploads} == {200}


@pytest.mark.full
def test_an_upload_to_a_port_that_a_deploy_removes_is_refused(deploy):
    door = with_endpoint(deploy)
    upload = begin_upload(door, service="gemma")
    until(lambda: door.server_sessions("reader"))
    with_endpoint(deploy)
    assert finish_upload(upload).status == 503
