"""Tests on simulated hosts that the load balancer keeps a conversation on one replica, until that replica is full.

It reads request bodies to do so. Slow uploads, reloads and lost connections must still be handled correctly.
"""

import http.client
import json
import re
import shlex
import time
import uuid

import pytest

from lab.rig import GEMMA, wait_for
from lab.traffic import call, client, inside

SYSTEM = {"role": "system", "content": 'Say "{role}": \\ and [so] on.\n' * 3000}
OPENINGS = {
    "plain": lambda text: [{"role": "user", "content": text}],
    "a long system prompt": lambda text: [SYSTEM, {"role": "user", "content": text}],
    "content first": lambda text: [{"content": text, "role": "user"}],
    "an array": lambda text: [{"role": "user", "content": [{"type": "text", "text": t} for t in ("}", text)]}],
    "escapes": lambda text: [{"role": "user", "content": f'你好 "}}" {text}'}],
}


def begin(rig, messages, held_back=0, headers=None, **keys):
    """Send a chat request, except for its last `held_back` bytes. Return the connection and those bytes."""
    body = json.dumps({"model": GEMMA, "messages": messages, "max_tokens": 1, **keys}).encode()
    connection = http.client.HTTPConnection(rig.lab.hosts["lb1"].address, 8001, timeout=60)
    call(rig.lab, connection.connect)
    headers = {"Content-Length": str(len(body)), "Content-Type": "application/json", **(headers or {})}
    connection.request("POST", "/v1/chat/completions", body[: len(body) - held_back], headers)
    return connection, body[len(body) - held_back :]


def answer(connection, rest=b""):
    """Finish a request, and return the host that answered and the balancer's reason for choosing it."""
    connection.send(rest)
    with connection.getresponse() as response:
        assert response.status == 200, response.read()
        return json.load(response)["system_fingerprint"].split("/")[0], response.headers["x-gaudi-affinity"]


def opening_at_home_on(rig, host):
    """Find a first message that the balancer routes to this host."""
    openings = (OPENINGS["plain"](str(uuid.uuid4())) for _ in range(40))
    return next(opening for opening in openings if answer(*begin(rig, opening))[0] == host)


def test_a_conversation_stays_on_its_replica_until_that_is_full(rig):
    for kind, opening in OPENINGS.items():
        homes = set()
        for conversation in range(16):
            messages, turns = opening(f"{kind} {conversation}"), set()
            for turn in range(3):
                turns.add(answer(*begin(rig, messages, temperature=turn / 10)))
                messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": f"And {turn}?"}]
            assert len(turns) == 1, kind
            homes |= turns
        assert homes == {("gaudi01", "opening"), ("gaudi02", "opening")}, kind

    session = {"X-Session-Id": "one"}
    (_, by), *others = {answer(*begin(rig, OPENINGS["plain"](str(n)), headers=session)) for n in range(12)}
    assert (by, others) == ("session", [])

    opening = opening_at_home_on(rig, "gaudi01")
    with inside(rig.lab) as executor:
        crowd = [begin(rig, opening, max_tokens=100, ignore_eos=True) for _ in range(20)]
        hosts = [host for host, _ in executor.map(lambda request: answer(*request), crowd)]
    assert (hosts.count("gaudi01"), hosts.count("gaudi02")) == (16, 4)  # the recipe's --max-num-seqs


def test_a_slow_upload_across_a_reload_succeeds_and_reaches_no_closed_gate(rig):
    upload = begin(rig, opening_at_home_on(rig, "gaudi01"), held_back=5)
    began, workers = time.monotonic(), rig.run("lb1", "pgrep -x haproxy").stdout
    rig.run("lb1", "systemctl reload gaudi-balancer")
    wait_for(lambda: rig.run("lb1", "pgrep -x haproxy").stdout != workers, "the new worker")
    rig.cli("hold", "gemma-1", "--reason", "the old worker still believes in it")
    wait_for(lambda: time.monotonic() - began > 6, "longer than the limit on waiting for headers")
    assert answer(*upload)[0] == "gaudi02"
    rig.cli("unhold", "gemma-1")


def test_a_client_can_tokenize_its_choices_and_score_them(rig):
    """This is how a typed-judgment client asks which of a few answers the model prefers."""

    def judge():
        with client(rig.lab, "gemma") as api:
            root = api.with_options(base_url=api.base_url.join("/"))
            # Any replica may answer, and stand-ins share only single characters, not the words that they have met.
            body = {"model": GEMMA, "prompt": "12", "add_special_tokens": False}
            ids = root.post("/tokenize", body=body, cast_to=object)["tokens"]
            text = root.post("/detokenize", body={"model": GEMMA, "tokens": ids}, cast_to=object)["prompt"]
            scoring = {"logprob_token_ids": ids, "return_tokens_as_token_ids": True}
            messages = OPENINGS["plain"]("Is water wet? Say 1 for yes or 2 for no.")
            reply = api.chat.completions.create(
                model=GEMMA, messages=messages, max_tokens=1, logprobs=True, extra_body=scoring
            )
            return ids, text, {top.token for top in reply.choices[0].logprobs.content[0].top_logprobs}

    ids, text, scored = call(rig.lab, judge)
    assert (len(ids), text) == (2, "12")
    assert scored >= {f"token_id:{each}" for each in ids}


@pytest.mark.full
def test_least_busy_routing_reads_no_body(rig):
    rig.set("gemma", routing="least-busy")
    containers = rig.containers()
    rig.deploy()
    assert {answer(*begin(rig, OPENINGS["plain"]("Hello"))) for _ in range(6)} == {("gaudi01", None), ("gaudi02", None)}
    assert rig.containers() == containers


@pytest.mark.full
def test_a_pulled_cable_ends_the_requests_of_a_host_and_of_a_client(rig):
    """The depot plays the client that vanishes. Every answer here would take two minutes."""
    endless = {"max_tokens": 6000, "ignore_eos": True}
    (gemma,) = (replica for replica in rig.replicas("gemma") if replica.host == "gaudi01")

    def running():
        page = rig.run("gaudi01", f"curl -sf localhost:{gemma.port}/metrics").stdout
        return float(re.search(r"^vllm:num_requests_running\S* (\S+)", page, re.MULTILINE)[1])

    here, there = (opening_at_home_on(rig, host) for host in ("gaudi01", "gaudi02"))
    url = f"http://{rig.lab.hosts['lb1'].address}:8001/v1/chat/completions"
    for streamed in (False, True):
        body = json.dumps({"model": GEMMA, "messages": here, "stream": streamed, **endless})
        rig.run("depot", shlex.join(["systemd-run", "curl", "-so/dev/null", "-m100", url, "-d", body]))
    whole, _ = begin(rig, there, **endless)
    response = begin(rig, there, stream=True, **endless)[0].getresponse()
    wait_for(lambda: running() == 2, "the depot's requests")

    rig.lab.cut("gaudi02")
    rig.lab.cut("depot")
    pulled = time.monotonic()
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    assert whole.getresponse().status == 502
    print(f"the host's clients had their errors after {time.monotonic() - pulled:.0f} s")
    wait_for(lambda: running() == 0, "the vanished client's requests to end", pulled + 60 - time.monotonic())
    print(f"the client's requests had ended after {time.monotonic() - pulled:.0f} s")
