"""Tests the endpoint, HAProxy's one port for all models: it routes by the `model` field, anywhere in the body.

It must let through only what clients may use.
"""

import json
import os
from urllib.parse import quote

import pytest

from gaudi_fleet.render.front_door import LARGEST_BODY, ROUTES
from support.balancer import finish
from support.spec_project import GEMMA, LAGUNA
from support.standin import free_port, until

from .conftest import CHAT, chat, from_command, in_front_of, key, services

ODD = "a b\t\"'\\/ #$HOME %[src] %s ]]--é😀<&>\n{{x}}"
ODD_ALIAS = ODD.replace("\n", "").replace("\t", "")
PAGE = "https://chat.example.com"
ANTHROPIC = {"anthropic-version": "2023-06-01"}
NAMES = [GEMMA, "small", ODD, LAGUNA, "gemma", "laguna", ODD_ALIAS, "default"]


@pytest.fixture(scope="module")
def door(program, engines):
    fleet = {
        "services": services(
            {"served_names": ["small", ODD]}, {"routing": "least-busy", "api_keys": [from_command("old")]}
        ),
        "endpoint": {
            "port": free_port(),
            "cors": [PAGE],
            "aliases": {"default": ["laguna", "gemma"], ODD_ALIAS: ["laguna"]},
        },
        "keys": {"all": key("all-secret"), "search": {"secret": from_command("search-secret"), "services": ["gemma"]}},
    }
    with in_front_of(program, engines) as balancer:
        yield balancer.deploy(fleet)


def served_by(door, body, path=CHAT, key="all-secret", **options):
    """Return the service that answered, or else the status."""
    reply = door.send(path, body, key=key, **options)
    return reply.json["replica"].partition("-")[0] if reply.status == 200 else reply.status


def form(*parts):
    lines = [b"--edge\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % part for part in parts]
    return {
        "body": b"".join(lines) + b"--edge--\r\n",
        "headers": {"Content-Type": "multipart/form-data; boundary=edge"},
    }


def test_every_kind_of_name_leads_to_its_service_however_json_spells_it(door):
    wanted = ["gemma"] * 3 + ["laguna", "gemma", "laguna", "laguna", "laguna"]
    for spell in (
        json.dumps,
        lambda name: json.dumps(name, ensure_ascii=False),
        lambda name: json.dumps(name).replace("/", "\\/"),
        lambda name: '"' + "".join(f"\\u{unit}" for unit in name.encode("utf-16-be").hex(" ", 2).upper().split()) + '"',
    ):
        assert [served_by(door, f'{{"model": {spell(name)}}}'.encode()) for name in NAMES] == wanted


def test_only_the_outermost_model_counts(door):
    nested = {"model": "laguna"}
    for _ in range(40):
        nested = {"properties": [nested]}
    decoys = {"text": '"model": "laguna" \\', "kind": "model", "tools": nested, "many": [{"model": "laguna"}] * 5000}
    assert served_by(door, {**decoys, "model": "gemma"}) == "gemma"
    assert served_by(door, b"\xef\xbb\xbf\n" + json.dumps({"model": "gemma", **decoys}, indent=1).encode()) == "gemma"
    for body in (decoys, {"model": None}, {"model": ""}, {"model": 1}, b"", b"[", b"\0\xff"):
        assert served_by(door, body) == 400
    assert {served_by(door, chat(name)) for name in ("absent", "Gemma", "gemma ", "\0", "\ud800", "x" * 9000)} == {404}


@pytest.mark.parametrize("size", [1_040_000, 1_048_576, pytest.param(LARGEST_BODY, marks=pytest.mark.full)])
def test_the_model_may_come_last_in_a_large_body(door, size):
    body = json.dumps(chat("laguna", "x" * (size - len(json.dumps(chat("laguna", "")))))).encode()
    said = door.send(CHAT, body, key="all-secret").json
    assert (said["replica"], said["size"], said["headers"]["x-gaudi-key"]) == ("laguna-1", size, "all")


@pytest.mark.full
@pytest.mark.parametrize(("value", "count"), [("\n", 14_000_000), ('",1,"', 500_000), ('",{"a":[1]},"', 200_000)])
def test_the_model_is_found_after_a_great_many_escapes_or_values(door, value, count):
    assert served_by(door, f'{{"input": ["{value * count}"], "model": "laguna"}}'.encode()) == "laguna"


def test_a_long_name_is_judged_when_the_body_fills_the_buffer(door):
    assert served_by(door, {"model": "x" * 9000, "input": "x" * 2_000_000}) == 404


@pytest.mark.parametrize(
    ("start", "end"),
    [(b'{"input": "', b'", "model": "laguna"}'), (b'{"model": "laguna", "input": "', b'"}')],
    ids=["model last", "model first"],
)
def test_a_body_in_chunks_is_routed_up_to_the_limit(door, start, end):
    def chunks(megabytes):
        return iter([start, *[b"x" * 2**20] * megabytes, end])

    assert [served_by(door, chunks(megabytes)) for megabytes in (0, 3, 40)] == ["laguna", "laguna", 413]


@pytest.mark.parametrize("size", [1000, 3_000_000])
def test_a_form_is_routed_with_its_file_first_or_last(door, size):
    file = (b'name="file"; filename="model"', b'\0name="model"\r\n\r\ngemma\r\n' + os.urandom(size))
    path, model = "/v1/audio/transcriptions", (b'name="model"', ODD_ALIAS.encode())
    assert [served_by(door, path=path, **form(*parts)) for parts in ((file, model), (model, file), (file,))] == [
        "laguna",
        "laguna",
        400,
    ]


def test_an_alias_takes_the_first_service_that_has_a_replica_and_that_the_key_may_use(door):
    assert served_by(door, chat("default"), key="search-secret") == "gemma"
    with door.without("laguna-1"):
        assert served_by(door, chat("default")) == "gemma"
        assert served_by(door, chat("default"), key="old") == 503
    assert served_by(door, chat("default")) == "laguna"


def test_a_conversation_has_one_replica_on_every_port_and_at_every_size(door):
    homes = set()
    for text in map(str, range(12)):
        grown = {"messages": [*chat(text=text)["messages"], {"content": "x" * 1_100_000}], "model": "small"}
        replies = [
            door.send(CHAT, chat(text=text), key="all-secret", service="gemma"),
            door.send(CHAT, chat(text=text), key="search-secret"),
            door.send("/v1/messages", grown, key="all-secret"),
        ]
        (home,) = {(reply.json["replica"], reply.headers["x-gaudi-affinity"]) for reply in replies}
        homes.add(home)
    assert homes == {("gemma-1", "opening"), ("gemma-2", "opening")}
    sessions = [door.send(CHAT, chat(text=text), key="all-secret", headers={"X-Session-Id": "s"}) for text in "abcdef"]
    assert [by for _, by in {(each.json["replica"], each.headers["x-gaudi-affinity"]) for each in sessions}] == [
        "session"
    ]
    assert door.send(CHAT, {"model": GEMMA}, key="all-secret").headers["x-gaudi-affinity"] == "none"
    assert door.send(CHAT, chat(LAGUNA), key="all-secret").headers["x-gaudi-affinity"] is None


def test_the_list_of_models_has_what_the_key_may_use(door):
    def listed(key, service=None):
        return [card["id"] for card in door.send("/v1/models", key=key, service=service).json["data"]]

    assert listed("all-secret") == NAMES
    assert listed("search-secret") == listed("all-secret", "gemma") == [GEMMA, "small", ODD, "gemma", "default"]
    assert listed("old") == [LAGUNA, "laguna", ODD_ALIAS, "default"]
    for path, name in ((GEMMA, GEMMA), (quote(GEMMA, safe=""), GEMMA), (quote(ODD), ODD)):
        card = door.send(f"/v1/models/{path}", key="search-secret").json
        assert (card["id"], card["max_model_len"]) == (name, door.fleet.services["gemma"].probes.subject.context)
    assert door.send("/v1/models/laguna", key="search-secret").status == 404


def test_a_key_opens_the_same_services_on_every_port(door):
    def reached(key):
        ways = [(None, GEMMA), ("gemma", GEMMA), (None, LAGUNA), ("laguna", LAGUNA)]
        return [served_by(door, chat(model), key=key, service=service) for service, model in ways]

    assert reached("search-secret") == ["gemma", "gemma", 404, 401]
    assert reached("old") == [404, 401, "laguna", "laguna"]
    assert reached(None) == reached("all") == reached(key("all-secret")["sha256"].upper()) == [401] * 4
    assert served_by(door, chat(LAGUNA, "x" * 2_000_000), key="search-secret") == 404
    assert served_by(door, chat(), key="unused", headers={"x-api-key": "search-secret"}) == "gemma"


@pytest.mark.parametrize("size", [10, 2_000_000, pytest.param(LARGEST_BODY - 100, marks=pytest.mark.full)])
def test_a_services_own_port_takes_its_names_or_none(door, size):
    text = "x" * size
    bodies = (chat("small", text), chat("default", text), {"prompt": text}, chat(LAGUNA, text), chat("absent", text))
    assert [served_by(door, body, service="gemma") for body in bodies] == ["gemma"] * 3 + [404] * 2


@pytest.mark.full
def test_a_services_own_port_has_no_limit_on_size(door):
    body = json.dumps(chat(text="x" * 40_000_000)).encode()
    assert door.send(CHAT, body, key="all-secret", service="gemma").json["size"] == len(body)


def test_only_a_services_own_port_tells_the_engines_version(door):
    assert served_by(door, None, "/version", service="gemma") == "gemma"
    assert served_by(door, None, "/version", service="gemma", key=None) == 401
    assert served_by(door, None, "/version") == 404


def test_the_engine_gets_the_keys_name_and_no_header_that_a_client_forged(door):
    forged = {"X-Gaudi-Key": "all", "x-gaudi-digest": key("all-secret")["sha256"].upper(), "x-gaudi-size": "9" * 12}
    forged |= {"x-gaudi-model": "bGFndW5h", "x-api-key": "search-secret", "Connection": "x-gaudi-key"}
    forged |= {"x-gaudi-port": door.port("laguna"), "x-gaudi-unread": "1"}
    for service in (None, "gemma"):
        headers = door.send(CHAT, chat(), key="search-secret", service=service, headers=forged).json["headers"]
        assert headers["x-gaudi-key"] == "search"
        assert not {"authorization", "x-api-key", "x-gaudi-digest"} & set(headers)
    assert served_by(door, chat(LAGUNA), key=None, headers=forged) == 404
    assert served_by(door, {}, key=None, headers=forged) == 400
    assert door.send(CHAT, chat(LAGUNA), key="old").json["headers"]["x-gaudi-key"] == "-"


@pytest.mark.parametrize("service", [None, "gemma"])
def test_only_the_listed_routes_reach_an_engine_however_a_path_is_spelt(door, engines, service):
    for path in ROUTES[1:]:
        assert door.send(f"{path}?beta=true", chat(), key="all-secret", service=service).status == 200
    assert door.send(f"http://127.0.0.1{CHAT}", chat(), key="all-secret", service=service).json["path"] == CHAT

    before = sum(len(engine.paths) for engine in engines.values())
    closed = ["/sleep", "/invocations", "/metrics", "/v1/load_lora_adapter", "/v1/responses/1/cancel", f"{CHAT}/render"]
    prefixes = ["", "/", "/.", "/v1/models/..", "/v1/models/%2e%2e/..", f"{CHAT}/../../..", f"{CHAT};", f"{CHAT}%3f"]
    for path in (prefix + path for prefix in prefixes for path in closed):
        for body in (None, chat()):
            assert door.send(path, body, key="all-secret", service=service).status == 404, path
    assert sum(len(engine.paths) for engine in engines.values()) == before


def test_the_routes_of_embedders_and_rerankers_reach_the_model_that_they_name(door):
    for path in ("/v1/embeddings", "/v2/embed", "/rerank", "/v1/rerank", "/v2/rerank", "/score", "/v1/score"):
        assert served_by(door, {"documents": ["a"], "model": LAGUNA}, path) == "laguna", path


@pytest.mark.parametrize("service", [None, "gemma"])
def test_pages_of_the_listed_origins_may_call_and_read_refusals(door, service):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    preflight = door.send(CHAT, method="OPTIONS", service=service, headers={"Origin": PAGE, **asking})
    assert preflight.status == 204
    assert preflight.headers["access-control-allow-headers"] == "authorization,x-stainless-os"
    for origin, allowed in ((PAGE, [PAGE]), (f"{PAGE}.example.org", None)):
        options = {"service": service, "headers": {"Origin": origin}}
        replies = [door.send(CHAT, method="OPTIONS", **options), door.send(CHAT, chat(), **options)]
        replies += [door.send(CHAT, chat(model), key="all-secret", **options) for model in (GEMMA, "absent")]
        assert [reply.status for reply in replies] == [204, 401, 200, 404]
        assert [reply.headers.get_all("access-control-allow-origin") for reply in replies] == [allowed] * 4


@pytest.mark.parametrize("size", [10, 10_000_000], ids=["small", "during a large upload"])
def test_a_refusal_is_json_in_the_clients_dialect(door, size):
    """`http.client` reads nothing until it has sent everything, so it fails if the balancer stops reading."""
    text = "x" * size
    cases = [
        (None, chat(text=text), 401, "authentication_error", "authentication_error"),
        ("all-secret", {"model": "absent", "text": text}, 404, "not_found_error", "not_found_error"),
        ("all-secret", chat("absent", text), 404, "not_found_error", "not_found_error"),
        ("all-secret", {"model": LAGUNA, "text": text}, 503, "service_unavailable_error", "overloaded_error"),
        ("all-secret", chat(LAGUNA, text), 503, "service_unavailable_error", "overloaded_error"),
        ("all-secret", b" " * (LARGEST_BODY + 1), 413, "invalid_request_error", "request_too_large"),
    ]
    with door.without("laguna-1"):
        for secret, body, status, openai_type, anthropic_type in cases[: 5 if size == 10 else 6]:
            openai, anthropic = (door.send(path, body, key=secret) for path in (CHAT, "/v1/messages"))
            message = openai.json["error"]["message"]
            assert openai.json == {"error": {"message": message, "type": openai_type, "param": None, "code": status}}
            assert anthropic.json == {"type": "error", "error": {"type": anthropic_type, "message": message}}
            assert (openai.status, anthropic.status) == (status, status)
            assert openai.headers["retry-after"] == ("5" if status == 503 else None)
    assert door.send("/v1/models", headers=ANTHROPIC).json["type"] == "error"


def test_the_endpoint_is_healthy_while_any_service_is(door):
    with door.without("gemma-1", "gemma-2"):
        assert (door.send("/health").status, door.send("/health", service="gemma").status) == (200, 503)
        with door.without("laguna-1"):
            assert door.send("/health").json["error"]["code"] == 503


def test_a_slow_upload_is_routed_by_the_newest_worker(door):
    uploads = []
    for size in (10, 2_000_000):
        body = json.dumps(chat("default", "x" * size)).encode()
        uploads.append(door.begin(CHAT, body[:-2], key="all-secret", headers={"Content-Length": len(body)}))
    until(lambda: door.open_requests() >= 2)
    door.reload()
    with door.without("laguna-1"):
        for upload in uploads:
            upload.send(b'"}')
            assert finish(upload).json["replica"].startswith("gemma")


def test_each_request_has_one_line_in_the_log_with_nothing_that_the_client_wrote(door):
    until(lambda: not door.open_requests())
    before = len(door.log())
    door.send("/health")
    for path, body, secret in [
        (f"{CHAT}?planted", chat(ODD_ALIAS, "planted"), "all-secret"),
        (CHAT, chat("laguna", "planted" * 200_000), "old"),
        (CHAT, chat("planted"), "search-secret"),
        (CHAT, chat(), "planted"),
        ('/planted"', None, "all-secret"),
        ("/v1/models/planted", None, "all-secret"),
    ]:
        count = len(door.log())
        door.send(path, body, key=secret, headers={"X-Forwarded-For": "192.0.2.1"})
        until(lambda count=count: len(door.log()) > count)
    lines = door.log()[before:]
    assert [tuple(map(line.get, ("key", "service", "replica", "route", "status", "refusal"))) for line in lines] == [
        ("all", "laguna", "laguna-1", CHAT, 200, "-"),
        ("-", "laguna", "laguna-1", CHAT, 200, "-"),
        ("search", "-", "-", CHAT, 404, "unknown_model"),
        ("-", "-", "-", CHAT, 401, "no_key"),
        ("all", "-", "-", "-", 404, "unknown_route"),
        ("all", "-", "-", "/v1/models/ID", 404, "unknown_model"),
    ]
    assert {(line["client"], line["port"]) for line in lines} == {("127.0.0.1", door.port())}
    assert "planted" not in json.dumps(lines)
