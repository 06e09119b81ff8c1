"""Tests that the `openai` and `anthropic` clients and a browser work through the balancer's one port for all models.

HAProxy is real, and the vLLM servers behind it are fakes.
"""

import contextlib
import http.server
import json
import os
import shutil
import signal
import subprocess

import pytest

from gaudi_fleet.render.launch import FRONT_DOOR_ENV
from support import standin
from support.balancer import balancer, in_background
from support.clients import EMBEDDER, KEYS, SECRETS, Clients, self_signed
from support.spec_project import GEMMA
from support.standin import free_port, until

pytestmark = pytest.mark.full

# Chromium gets no name resolved, so nothing that it does by itself leaves this machine.
CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
PAGE = """<!doctype html><script type="module">
const query = new URLSearchParams(location.search);
async function ask(key) {
  const response = await fetch(query.get("url"), {
    method: "POST",
    headers: {"authorization": `Bearer ${key}`, "content-type": "application/json"},
    body: JSON.stringify({
      model: "default", messages: [{role: "user", content: "Hello"}], max_tokens: 100, ignore_eos: true, stream: true,
    }),
  });
  const pieces = [];
  for await (const piece of response.body.pipeThrough(new TextDecoderStream())) pieces.push(piece);
  return {status: response.status, pieces};
}
const outcomes = await Promise.all([query.get("key"), "wrong"].map(key => ask(key).catch(String)));
await fetch("/", {method: "POST", body: JSON.stringify(outcomes)});
</script>"""


class Site(http.server.ThreadingHTTPServer):
    """Serves the page, and keeps what the page reports."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n{PAGE}".encode())

        def do_POST(self):
            self.server.outcomes = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.origin, self.outcomes = f"http://127.0.0.1:{self.server_port}", None


@pytest.fixture
def deploy(program, tmp_path):
    (recipe := tmp_path / "recipe.yaml").write_text(json.dumps(EMBEDDER))
    services = {
        name: {"recipe": each, "image": "v0.30.0", "replicas": 1}
        for name, each in (("gemma", GEMMA), ("embedder", str(recipe)))
    }
    with (
        standin.serving(tmp_path / "gemma", standin.GEMMA, env=FRONT_DOOR_ENV) as gemma,
        standin.serving(tmp_path / "embedder", standin.EMBEDDER, env=FRONT_DOOR_ENV) as embedder,
        balancer(program, {"gemma-1": gemma.port, "embedder-1": embedder.port}) as door,
    ):
        endpoint = {"port": free_port(), "aliases": {"default": ["gemma"]}}
        yield lambda cors=(), **more: door.deploy(
            {"services": services, "endpoint": {**endpoint, "cors": list(cors)}, "keys": KEYS, **more}
        )


def test_the_official_clients_work_unchanged_with_tls(deploy, tmp_path):
    (certificate := tmp_path / "tls.pem").write_text(self_signed("127.0.0.1"))
    door = deploy(tls={"certificate": str(certificate)})
    clients = Clients("127.0.0.1", door.port(), certificate)
    clients.use_everything("gemma", "gemma", "embedder")

    api, turn = clients.openai(), [{"role": "user", "content": "What is the capital of Italy?"}]
    assert "Rome" in api.responses.create(model="default", input=turn).output_text
    batch = api.post("/chat/completions/batch", body={"model": "default", "messages": [turn] * 2}, cast_to=object)
    assert (batch["model"], len(batch["choices"])) == (GEMMA, 2)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_page_streams_an_answer_from_another_origin_if_its_own_is_listed(deploy, tmp_path):
    with in_background(Site()) as listed, in_background(Site()) as unlisted:
        door = deploy(cors=[listed.origin])
        query = f"?url=http://127.0.0.1:{door.port()}/v1/chat/completions&key={SECRETS['everyday']}"
        for site in (listed, unlisted):
            with chromium(f"{site.origin}/{query}", tmp_path / str(site.server_port)):
                until(lambda site=site: site.outcomes, seconds=180)

    streamed, refused = listed.outcomes
    assert (streamed["status"], refused["status"]) == (200, 401)
    assert len(streamed["pieces"]) > 2
    assert len(standin.events("".join(streamed["pieces"]))) > 100
    assert unlisted.outcomes == ["TypeError: Failed to fetch"] * 2


@contextlib.contextmanager
def chromium(url, profile):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # As root, it does not start without this.
    command = ["chromium", *CHROMIUM_FLAGS, *as_root, f"--user-data-dir={profile}", url]
    with subprocess.Popen(command, start_new_session=True) as browser:
        try:
            yield
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
