"""Provides a small HTTP client with which tests ask a vLLM server for completions, chats, embeddings and metrics."""

import base64
import io
import json
import random
from dataclasses import dataclass

import httpx
from PIL import Image
from tiny_models import ORDINARY

GREEDY = {"temperature": 0, "return_token_ids": True, "ignore_eos": True}


@dataclass(frozen=True)
class Answer:
    prompt: list
    tokens: list
    logprobs: list  # of those tokens


def random_prompt(length, seed=0):
    return random.Random(f"{length} {seed}").choices(ORDINARY, k=length)


def random_image(seed, width=96, height=96):
    return Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(width * height * 3))


class Client:
    def __init__(self, url):
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=1200, headers={"Connection": "close"})

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def events(self, path, **body):
        """Yields the first choice of each event of a stream. Closing the generator hangs up."""
        with self.http.stream("POST", path, json={**body, "stream": True}) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data: {"):
                    event = json.loads(line.removeprefix("data: "))
                    if "error" in event:
                        raise httpx.HTTPError(str(event["error"]))
                    yield from event["choices"][:1]

    def complete(self, prompt, **options):
        return self.post("/v1/completions", prompt=prompt, **GREEDY | options)["choices"][0]

    def answer(self, prompt, tokens=24):
        """The greedy continuation of a prompt of token ids."""
        choice = self.complete(prompt, max_tokens=tokens, logprobs=0)
        assert len(choice["token_ids"]) == tokens
        return Answer(prompt, choice["token_ids"], choice["logprobs"]["token_logprobs"])

    def answer_chat(self, *parts, tokens=8):
        """The greedy reply to a message that is made of texts and images."""
        messages = [{"role": "user", "content": [_part(each) for each in parts]}]
        reply = self.post("/v1/chat/completions", messages=messages, max_tokens=tokens, logprobs=True, **GREEDY)
        (choice,) = reply["choices"]
        logprobs = [each["logprob"] for each in choice["logprobs"]["content"]]
        assert len(logprobs) == tokens
        return Answer(reply["prompt_token_ids"], choice["token_ids"], logprobs)

    def embed(self, *parts):
        """The embedding of a message that is made of texts and images."""
        messages = [{"role": "user", "content": [_part(each) for each in parts]}]
        return self.post("/v1/embeddings", messages=messages)["data"][0]["embedding"]

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}{{"))


def _part(part):
    if isinstance(part, str):
        return {"type": "text", "text": part}
    file = io.BytesIO()
    part.save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}
