"""Measures the overhead of the endpoint, the HAProxy port that checks API keys and routes requests by model.

On loopback, one fake vLLM server is asked directly, through the endpoint and through LiteLLM. The endpoint checks a key
that has a rate limit and a concurrency limit, and finds the conversation's replica. Exits 1 if a target is missed.
Arguments: the measures to take, by default all.
"""

import asyncio
import contextlib
import hashlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gaudi_fleet.render.launch import FRONT_DOOR_ENV
from support import REPOSITORY, standin
from support.balancer import PROGRAMS, balancer
from support.spec_project import GEMMA
from support.standin import free_port, until

KEY, REQUESTS, STREAMS, TOKENS, TURNS = "sk-benchmark", 300, 256, 250, 3
UPLOADS, UPLOAD_BYTES, UPLOAD_STEPS = 500, 900_000, 30
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
CHAT = "/v1/chat/completions"
LITELLM = REPOSITORY / ".cache/litellm/bin/litellm"
# These settings keep LiteLLM off the network: it sends no telemetry, and takes its tables from its own package.
BUNDLED = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
OFFLINE = {"LITELLM_TELEMETRY_DISABLED": "true", "HF_HUB_OFFLINE": "1"}
OFFLINE |= {f"LITELLM_LOCAL_{table}": "True" for table in BUNDLED}


def body(text, tokens, **more):
    messages = [{"role": "user", "content": text}]
    return json.dumps({"messages": messages, "max_tokens": tokens, "stream": True, **more, "model": GEMMA}).encode()


def head(length, headers):
    fields = {"Host": "127.0.0.1", "Connection": "close", "Content-Length": length, **headers}
    return "".join([f"POST {CHAT} HTTP/1.1\r\n", *(f"{k}: {v}\r\n" for k, v in fields.items()), "\r\n"]).encode()


def first_token_ms(port):
    connection, began = http.client.HTTPConnection("127.0.0.1", port, timeout=60), time.perf_counter()
    connection.request("POST", CHAT, body("Hello", 2), HEADERS)
    with contextlib.closing(connection), connection.getresponse() as response:
        response.readline()
        elapsed = time.perf_counter() - began
        assert b"[DONE]" in response.read()
    return 1000 * elapsed


def medians(measure, ports, turns):
    """Measure the ports in turn, so that whatever else the machine does falls on all alike."""
    rows = [[measure(port) for port in ports] for _ in range(turns)]
    return [statistics.median(column) for column in zip(*rows, strict=True)]


@contextlib.contextmanager
def litellm(engine):
    """Run LiteLLM with one worker, a master key and no database, and yield its port."""
    upstream = {"model": f"openai/{GEMMA}", "api_base": f"{engine.url}/v1", "api_key": "none"}
    settings = {"model_list": [{"model_name": GEMMA, "litellm_params": upstream}]}
    config, port = engine.folder / "litellm.yaml", free_port()
    config.write_text(json.dumps(settings | {"general_settings": {"master_key": KEY}}))
    command = [LITELLM, "--config", config, "--host", "127.0.0.1", "--port", str(port), "--num_workers", "1"]

    def listens():
        assert process.poll() is None, "LiteLLM has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    env = {"PATH": os.environ["PATH"], **OFFLINE}
    with subprocess.Popen(command, env=env, cwd=engine.folder, stdout=subprocess.DEVNULL) as process:
        try:
            until(listens, seconds=300)
            yield port
        finally:
            process.terminate()


def first_token(engine, door):
    with litellm(engine) as gateway:
        ports = engine.port, door.port(), gateway
        medians(first_token_ms, ports, 20)  # Warm up, since each server loads code at its first requests.
        direct, ours, theirs = medians(first_token_ms, ports, REQUESTS)
    added, by_litellm = ours - direct, theirs - direct
    print(f"first token: {direct:.2f} ms direct; the endpoint adds {added:.2f} ms, and LiteLLM {by_litellm:.2f} ms")
    return added < 1.5 and added <= by_litellm / 10


def streams(engine, door):
    async def one(port, number):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        request = body(f"Tell story {number}.", TOKENS, ignore_eos=True)
        with contextlib.closing(writer):
            writer.write(head(len(request), HEADERS) + request)
            assert b"[DONE]" in await reader.read()

    async def all_at_once(port):
        began = time.perf_counter()
        await asyncio.wait_for(asyncio.gather(*(one(port, number) for number in range(STREAMS))), 300)
        return time.perf_counter() - began

    direct, ours = medians(lambda port: asyncio.run(all_at_once(port)), (engine.port, door.port()), TURNS)
    print(f"{STREAMS} streams: {direct:.2f} s direct, {ours:.2f} s through the endpoint: {ours / direct - 1:+.1%}")
    return ours / direct <= 1.02


def slow_uploads(engine, door):
    """Check that slow uploads without a key cost HAProxy little memory, and do not delay a client that has a key.

    Each upload sends its body in steps, and stops a byte short. The client with a key asks between the steps.
    """
    (alone,) = medians(first_token_ms, [door.port()], REQUESTS)
    before, memory, beside = door.memory(), [], []
    with contextlib.ExitStack() as stack:
        uploads = [
            stack.enter_context(socket.create_connection(("127.0.0.1", door.port()), 60)) for _ in range(UPLOADS)
        ]
        for upload in uploads:
            upload.sendall(head(UPLOAD_BYTES + 1, {}))
        refused = sum(upload.recv(12) == b"HTTP/1.1 401" for upload in uploads)
        for _ in range(UPLOAD_STEPS):
            for upload in uploads:
                with contextlib.suppress(ConnectionError):
                    upload.sendall(b" " * (UPLOAD_BYTES // UPLOAD_STEPS))
            memory.append(door.memory())
            beside += [first_token_ms(door.port()) for _ in range(REQUESTS // UPLOAD_STEPS)]
    grown, during = (max(memory) - before) / 1e6, statistics.median(beside)
    print(f"{UPLOADS} slow uploads with no key: {refused} refused on their headers, {grown:.1f} MB more in HAProxy;")
    print(f"  a keyed client's first token takes {alone:.2f} ms alone, and {during:.2f} ms beside them")
    return refused == UPLOADS and grown < 30 and during - alone < 1


def main():
    measures = {each.__name__: each for each in (first_token, slow_uploads, streams)}
    key = {"sha256": hashlib.sha256(KEY.encode()).hexdigest(), "requests_per_minute": 100_000, "concurrent": 1000}
    fleet = {"endpoint": {"port": free_port()}, "keys": {"bench": key}, "timers": {"check_interval": "500ms"}}
    fleet["services"] = {"gemma": {"recipe": GEMMA, "image": "v0.30.0", "replicas": 1}}
    with (
        tempfile.TemporaryDirectory() as folder,
        standin.serving(Path(folder), standin.GEMMA, env=FRONT_DOOR_ENV) as engine,
        balancer(PROGRAMS[0], {"gemma-1": engine.port}) as door,
    ):
        door.deploy(fleet)
        missed = [name for name in sys.argv[1:] or measures if not measures[name](engine, door)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
