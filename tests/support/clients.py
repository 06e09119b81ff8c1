"""Helps tests to call a fleet with the official `openai` and `anthropic` clients, and asserts on the answers.

The calls go to the load balancer's one port for all models, and are the same for real and fake vLLM.
"""

import base64
import contextlib
import datetime
import hashlib
import ipaddress
import json
import random
import socket
import ssl
import struct
import zlib
from collections import Counter, defaultdict

import anthropic
import openai
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

SECRETS = {"everyday": "secret-for-every-day", "single": "secret-for-one-at-a-time"}
LIMITS = {"everyday": {}, "single": {"concurrent": 1}}
KEYS = {name: {"sha256": hashlib.sha256(SECRETS[name].encode()).hexdigest(), **LIMITS[name]} for name in SECRETS}
# The recipe of the stand-in's embedding model.
EMBEDDER = {"meta": {"tasks": ["embedding"]}, "model": {"model_id": "example/tiny-embedder"}}
EMBEDDER["gaudi"] = {"cards": {"total": 1}, "serve_args": ["--runner=pooling"]}
HELLO = [{"role": "user", "content": "Say hello."}]
WEATHER = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string", "enum": ["Paris"]}}, "required": ["city"]}
CITY |= {"additionalProperties": False}


def self_signed(*addresses):
    """Return a PEM file with a certificate for these addresses, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=balancer"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(each)) for each in addresses])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + 90 * day)
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (certificate.public_bytes(pem) + private).decode()


def large_image():
    """Return a PNG of 10 MB, in base64."""
    side, noise = 1830, random.Random(0)
    rows = b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side))
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows, 0), b"IEND")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()


class Clients:
    """Both clients, set up as a user would. `told` adds up the usage in their answers, by key and service."""

    def __init__(self, address, port, certificate):
        self.address, self.port = address, port
        self.tls = ssl.create_default_context(cafile=certificate)
        self.told = defaultdict(Counter)

    def openai(self, key="everyday", **options):
        http = openai.DefaultHttpxClient(verify=self.tls, trust_env=False, **options)
        return openai.OpenAI(base_url=f"{self._url}/v1", api_key=SECRETS.get(key, key), http_client=http)

    def anthropic(self, key="everyday", **options):
        http = anthropic.DefaultHttpxClient(verify=self.tls, trust_env=False, **options)
        return anthropic.Anthropic(base_url=self._url, api_key=SECRETS.get(key, key), http_client=http)

    def use_everything(self, text, vision, embedder):
        """The arguments are names of services. `default` must be an alias of the first."""
        self.list_models(text, vision, embedder)
        self.chat(text)
        self.call_tools(text)
        self.show_a_large_image(vision)
        self.embed(embedder)
        self.retry_after_a_429(text)

    def list_models(self, *services):
        for make, package in ((self.openai, openai), (self.anthropic, anthropic)):
            names = [model.id for model in make().models.list()]
            assert {*services, "default"} < set(names)
            assert [make().models.retrieve(name).id for name in names] == names
            with pytest.raises(package.NotFoundError):
                make().models.retrieve("absent")
            with pytest.raises(package.AuthenticationError):
                make("wrong").models.list()

    def chat(self, service):
        request = {"model": "default", "messages": HELLO, "max_tokens": 8}
        assert self._count(service, self.openai().chat.completions.create(**request)).choices[0].message.content
        *chunks, last = self.openai().chat.completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        )
        self._count(service, last)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

        messages = self.anthropic().messages
        whole = self._count(service, messages.create(**request))
        with messages.stream(**request) as stream:
            assert "".join(stream.text_stream)
            self._count(service, stream.get_final_message())
        assert whole.content[0].text
        assert messages.count_tokens(model=service, messages=HELLO).input_tokens == _prompt_tokens(whole.usage)

    def call_tools(self, service):
        request = {"model": service, "messages": WEATHER, "max_tokens": 64, "extra_body": {"temperature": 0}}
        named = {"name": "weather", "description": "Gives the weather in a city."}
        answer = self.openai().chat.completions.create(
            **request,
            tools=[{"type": "function", "function": {**named, "parameters": CITY}}],
            tool_choice={"type": "function", "function": {"name": "weather"}},
        )
        (call,) = self._count(service, answer).choices[0].message.tool_calls
        assert json.loads(call.function.arguments) == {"city": "Paris"}

        request |= {"tools": [{**named, "input_schema": CITY}], "tool_choice": {"type": "tool", "name": "weather"}}
        with self.anthropic().messages.stream(**request) as stream:
            streamed = stream.get_final_message()
        for message in (self.anthropic().messages.create(**request), streamed):
            (call,) = (block for block in self._count(service, message).content if block.type == "tool_use")
            assert (call.name, call.input) == ("weather", {"city": "Paris"})

    def show_a_large_image(self, service):
        image, question = large_image(), {"type": "text", "text": "What colour is this?"}
        as_url = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        as_source = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}}
        for create, part in (
            (self.openai().chat.completions.create, as_url),
            (self.anthropic().messages.create, as_source),
        ):
            answer = create(model=service, messages=[{"role": "user", "content": [part, question]}], max_tokens=4)
            assert _prompt_tokens(self._count(service, answer).usage) > 60  # An image takes more than the question.

    def embed(self, service):
        answer = self._count(service, self.openai().embeddings.create(model=service, input=["one", "two words"]))
        assert [len(each.embedding) for each in answer.data] == [384, 384]

    def retry_after_a_429(self, service):
        """Each client finds its key's one place taken, and gets it at its own next try."""
        for make, create in (
            (self.openai, lambda api: api.chat.completions.create),
            (self.anthropic, lambda api: api.messages.create),
        ):
            with self._taking_the_place() as taken:
                statuses = []

                def note(response, statuses=statuses, taken=taken):
                    statuses.append(response.status_code)
                    taken.close()

                api = make("single", event_hooks={"response": [note]})
                self._count(service, create(api)(model=service, messages=HELLO, max_tokens=2), "single")
            assert statuses == [429, 200]

    @contextlib.contextmanager
    def _taking_the_place(self):
        """Begin an upload with the key `single`. The balancer asks for its body once it has admitted it."""
        head = f"POST /v1/completions HTTP/1.1\r\nhost: x\r\nx-api-key: {SECRETS['single']}\r\n"
        plain = socket.create_connection((self.address, self.port), timeout=30)
        with self.tls.wrap_socket(plain, server_hostname=self.address) as upload:
            upload.sendall(f"{head}content-length: 9\r\nexpect: 100-continue\r\n\r\n".encode())
            assert upload.recv(4096).startswith(b"HTTP/1.1 100")
            yield upload

    def _count(self, service, answer, key="everyday"):
        usage = answer.usage
        output = getattr(usage, "completion_tokens", None) or getattr(usage, "output_tokens", 0)
        self.told[key, service] += {"requests": 1, "prompt_tokens": _prompt_tokens(usage), "output_tokens": output}
        return answer

    @property
    def _url(self):
        return f"https://{self.address}:{self.port}"


def _prompt_tokens(usage):
    """Anthropic's `input_tokens` leaves out those that were read from the cache or written to it."""
    parts = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return sum(getattr(usage, part, None) or 0 for part in parts)


def reported(usage):
    """Return the JSON of `gaudi-fleet usage` in the form of `Clients.told`."""
    names = ("requests", "prompt_tokens", "output_tokens")
    rows = {(row["key"], row["service"]): +Counter({name: row[name] for name in names}) for row in usage["usage"]}
    return {row: counts for row, counts in rows.items() if counts}
