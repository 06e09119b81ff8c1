"""Tests real HAProxy's rate and concurrency limits for each API key, and its queue limits.

It also tests fleets that lack named keys, the shared port for all models, or both.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.balancer import finish
from support.spec_project import GEMMA, LAGUNA
from support.standin import free_port, until

from .conftest import CHAT, STAY, STREAM, chat, from_command, key, running, services


def with_keys(deploy, **keys):
    return deploy({"services": services(), "endpoint": {"port": free_port()}, "keys": keys})


def test_a_rate_counts_admitted_requests_on_all_ports_together(deploy):
    door = with_keys(deploy, slow=key("slow", requests_per_minute=7), other=key("other", requests_per_minute=7))
    assert {door.send("/v1/models", key="slow").status for _ in range(8)} == {200}
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda port: door.send(CHAT, chat(), key="slow", service=port), [None, "gemma"] * 10))
    assert sorted(reply.status for reply in replies) == [200] * 7 + [429] * 13
    assert all(30 < int(reply.headers["retry-after"]) <= 60 for reply in replies if reply.status == 429)
    assert door.send(CHAT, chat(), key="other").status == 200


@pytest.mark.full
def test_a_client_that_never_pauses_is_admitted_again_after_a_minute(deploy):
    door = with_keys(deploy, slow=key("slow", requests_per_minute=2))
    assert [door.send(CHAT, chat(), key="slow").status for _ in range(3)] == [200, 200, 429]
    waits = []

    def admitted():
        waits.append(door.send(CHAT, chat(), key="slow").headers["retry-after"])
        return waits[-1] is None

    until(admitted, seconds=65)
    assert waits[-2] == "1"


def test_a_key_has_no_more_requests_at_once_than_it_may(deploy, engines, release):
    door = with_keys(deploy, few=key("few", concurrent=3))
    with ThreadPoolExecutor(12) as pool:
        crowd = [
            pool.submit(door.send, CHAT, chat(), key="few", service=on, headers=STAY) for on in [None, "gemma"] * 6
        ]
        until(lambda: sum(each.done() for each in crowd) + len(running(engines)) == 12)
        refused = door.begin(CHAT, b"{", key="few", headers={"Content-Length": "900000"})
        assert refused.sock.recv(12) == b"HTTP/1.1 429"
        release()
    replies = [each.result() for each in crowd]
    assert (
        sorted((each.status, each.headers["retry-after"]) for each in replies) == [(200, None)] * 3 + [(429, "1")] * 9
    )

    # The refused upload is still open, and takes no place.
    until(lambda: door.open_requests() == 1)
    assert [finish(each).status for each in [door.begin(CHAT, chat(), key="few") for _ in range(3)]] == [200] * 3
    refused.close()


def test_a_client_that_asks_one_request_after_another_always_finds_its_place(deploy, release):
    door = with_keys(deploy, one=key("one", concurrent=1))
    for _ in range(20):
        # Like the official clients at a stream's last event, this one hangs up without waiting for the end.
        stream = door.begin(CHAT, chat(), key="one", headers=STREAM)
        with stream.getresponse() as response:
            assert response.status == 200
        assert door.send(CHAT, chat(), key="one").status == 200


def test_a_request_that_has_waited_for_its_place_may_take_its_time_over_its_body(deploy, engines, release):
    door, body = with_keys(deploy, one=key("one", concurrent=1)), json.dumps(chat()).encode()
    first = door.begin(CHAT, chat(), key="one", headers=STAY)
    until(lambda: running(engines))
    second = door.begin(CHAT, b"", key="one", headers={"Content-Length": len(body), "Expect": "100-continue"})
    until(lambda: door.sessions(f"endpoint:{door.port()}") == 2)
    first.close()
    assert second.sock.recv(4096).startswith(b"HTTP/1.1 100")
    second.send(body)
    assert finish(second).status == 200


def test_a_bounded_queue_follows_the_replicas_that_serve(deploy, engines, release):
    bounded = {"args": ["--max-num-seqs", 2], "max_queued": 1}
    door, held = deploy({"services": services(bounded, {"args": ["--max-num-seqs", 2]})}), []

    def fill(service, count):
        held.extend(door.begin(CHAT, chat(), service=service, headers=STAY) for _ in range(count))
        until(lambda: len(running(engines)) == len(held))
        reply = door.send(CHAT, chat(), service=service)
        return reply.status, reply.headers["retry-after"]

    with door.without("gemma-2"):
        assert fill("gemma", 3) == (429, "2")
    assert (fill("gemma", 2), fill("gemma", 1), fill("laguna", 9)) == ((200, None), (429, "2"), (200, None))
    release()
    assert {finish(each).status for each in held} == {200}


@pytest.mark.full
def test_keys_and_names_change_without_cutting_a_stream(deploy, engines, release):
    fleet = {"services": services(), "endpoint": {"port": free_port()}, "keys": {"a": key("a")}}
    door = deploy(fleet)
    streams = [door.begin(CHAT, chat(text="x" * size), key="a", headers=STREAM) for size in (1, 2_000_000)]
    until(lambda: len(running(engines)) == 2)
    deploy(fleet | {"keys": {"b": key("b")}, "endpoint": fleet["endpoint"] | {"aliases": {"new": ["gemma"]}}})
    assert [door.send(CHAT, chat("new"), key=each).status for each in "ab"] == [401, 200]
    release()
    assert [finish(stream).json["path"] for stream in streams] == [CHAT] * 2


@pytest.mark.full
def test_an_endpoint_without_named_keys_is_as_open_as_each_service(deploy):
    door = deploy({"services": services({"api_keys": [from_command("old")]}), "endpoint": {"port": free_port()}})
    asked = [(model, secret) for model in (GEMMA, LAGUNA) for secret in (None, "any", "old")]
    assert [door.send(CHAT, chat(model), key=secret).status for model, secret in asked] == [401, 401, *[200] * 4]
    assert [card["id"] for card in door.send("/v1/models").json["data"]] == [LAGUNA, "laguna"]
    page = {"Origin": "https://example.com"}
    assert door.send(CHAT, chat(LAGUNA), headers=page).headers["access-control-allow-origin"] is None


def test_without_a_front_door_engines_judge_names_and_ports_get_the_new_routes(deploy):
    door = deploy({"services": services({"api_keys": [from_command("old")]})})
    assert door.send("/v1/models", service="laguna").json["replica"] == "laguna-1"
    assert door.send(f"/v1/models/{LAGUNA}", service="laguna").json["id"] == LAGUNA
    said = door.send(
        "/v1/messages", chat("any"), service="gemma", headers={"x-api-key": "old", "x-gaudi-key": "a"}
    ).json
    assert "x-gaudi-key" not in said["headers"]

    preflight = {"method": "OPTIONS", "headers": {"Origin": "http://localhost:3000"}}
    keyed, open_to_all = (door.send(CHAT, service=service, **preflight) for service in ("gemma", "laguna"))
    assert (keyed.status, keyed.headers["access-control-allow-origin"]) == (204, "*")
    assert open_to_all.json["replica"] == "laguna-1"
    with door.without("laguna-1"):
        reply = door.send(CHAT, chat(), service="laguna")
    assert (reply.status, reply.json["error"]["code"], reply.headers["retry-after"]) == (503, 503, "5")
    assert door.log() == []
