"""Starts the stand-in engine (our fake vLLM server) as a process on loopback, with no cards, for unit tests."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from gaudi_fleet.agent.model.probes import EngineFeatures
from gaudi_fleet.agent.probes import choose
from gaudi_fleet.agent.probes.builtin import PROBES
from gaudi_fleet.lab import standins
from support import DATA

# On its own and without site-packages, as it runs in an image.
PROGRAM = [sys.executable, "-S", "-c", "import sys; from engine.main import main; sys.exit(main())"]
RECORDINGS = DATA / "vllm-wire"
VERSIONS = ["0.26.0", "0.30.0"]
CONTEXT = 8192
TOOLS = ["--enable-auto-tool-choice", "--tool-call-parser"]
THINKING = ["--reasoning-parser", "poolside_v1", "--default-chat-template-kwargs", '{"enable_thinking": true}']


@dataclass(frozen=True)
class Kind:
    model_type: str
    flags: list[str]
    subject: EngineFeatures


GEMMA = Kind(
    "gemma4",
    [*TOOLS, "gemma4", "--limit-mm-per-prompt", '{"image":64,"video":0}'],
    EngineFeatures("google/gemma-4-31B-it", CONTEXT, tools=True, images=64, bos=True, max_seqs=16),
)
LAGUNA = Kind(
    "laguna",
    [*TOOLS, "poolside_v1", *THINKING, "--no-async-scheduling", "-tp", "4"],
    EngineFeatures("poolside/Laguna-S-2.1", CONTEXT, tools=True, reasoning=True, max_seqs=16),
)
EMBEDDER = Kind("bert", ["--runner", "pooling"], EngineFeatures("example/tiny-embedder", CONTEXT, embedding=True))
IMAGE_EMBEDDER = Kind("qwen3_vl", ["--runner", "pooling"], EngineFeatures("vl", CONTEXT, embedding=True, images=1))
RERANKER = Kind("bert", ["--convert", "classify"], EngineFeatures("example/tiny-reranker", CONTEXT, scoring=True))
HYBRID = Kind("qwen3_next", [], EngineFeatures("example/tiny-hybrid", CONTEXT, hybrid=True))
PLAIN = Kind("llama", [], EngineFeatures("smol", CONTEXT))


@dataclass
class Engine:
    process: subprocess.Popen
    port: int
    folder: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def set_faults(self, *faults):
        (self.folder / "faults.new").write_text(",".join(faults))
        (self.folder / "faults.new").replace(self.folder / "faults")

    def send(self, path, body=None, headers=None, timeout=30):
        """The response, not yet read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, data, {"Connection": "close", **(headers or {})})
        return connection.getresponse()

    def json(self, path, body=None):
        with self.send(path, body) as response:
            return json.load(response)

    def listens(self):
        with socket.socket() as line:
            return line.connect_ex(("127.0.0.1", self.port)) == 0


def suite_with(subject, entries):
    """A suite of the probes named in `entries` alone."""
    return choose(subject, dict.fromkeys(PROBES, "off"), entries)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return outcome


@contextlib.contextmanager
def started(folder, kind=PLAIN, *flags, version="0.30.0", faults=(), fixes=None, bos=True, env=None):
    """The process, which may not listen yet. With `fixes`, it shows the symptoms of those that are not named."""
    model = folder / "model"
    model.mkdir(parents=True, exist_ok=True)
    (model / "config.json").write_text(json.dumps({"model_type": kind.model_type, "max_position_embeddings": 262144}))
    single = [{"SpecialToken": {"id": "<bos>"}}] * bos + [{"Sequence": {"id": "A"}}]
    (model / "tokenizer.json").write_text(json.dumps({"post_processor": {"single": single}}))
    identity = {"label": "unit", "version": version, "faults": list(faults), "cards": False}
    (folder / "identity.json").write_text(json.dumps(identity))
    if fixes is not None:
        (folder / "standin_fixes.py").write_text(f"def active():\n    return {sorted(fixes)!r}\n")
    environment = {
        "PYTHONPATH": os.pathsep.join([str(Path(standins.__file__).parent), str(folder)]),
        "STANDIN_CONFIG": str(folder / "identity.json"),
        "STANDIN_FAULTS_FILE": str(folder / "faults"),
        "STANDIN_START_SECONDS": "0",
        **(env or {}),
    }
    port = free_port()
    command = [*PROGRAM, "serve", str(model), "--host", "127.0.0.1", "--port", str(port), *kind.flags]
    command += ["--served-model-name", kind.subject.model, "--max-model-len", str(kind.subject.context), *flags]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
    try:
        yield Engine(process, port, folder)
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def serving(*arguments, **options):
    """As `started`, once it listens."""
    with started(*arguments, **options) as engine:
        until(lambda: "startup complete" in engine.log or engine.process.poll() is not None)
        assert engine.process.poll() is None, engine.log
        yield engine


def recording(version, name):
    return json.loads((RECORDINGS / version / f"{name}.json").read_text())


def events(stream):
    """The JSON events of a whole stream, which must end in [DONE]."""
    *found, last = [block.removeprefix("data: ") for block in stream.strip().split("\n\n")]
    assert last == "[DONE]"
    return [json.loads(event) for event in found]
