"""Tests that the official OpenAI and Anthropic clients work with real vLLM, through the load balancer over TLS.

They use the endpoint, the one port that serves every model.
"""

from collections import Counter

import pytest
from cpu_lab import DEPLOY_SECONDS

from lab.traffic import call
from support.clients import KEYS, Clients, reported, self_signed

ENDPOINT = 8000


@pytest.mark.parametrize("image", ["v0.26.0", "v0.30.0"])
def test_the_official_clients_work_unchanged_and_usage_is_what_they_were_told(rig, image):
    address, certificate = rig.lab.hosts["lb1"].address, rig.lab.folder / "tls.pem"
    certificate.write_text(self_signed(address))
    rig.restore_files()
    with rig.editing() as fleet:
        fleet["services"] = {name: each | {"image": image} for name, each in fleet["services"].items()}
        fleet["endpoint"] = {"port": ENDPOINT, "aliases": {"default": ["text"]}}
        fleet |= {"keys": KEYS, "tls": {"certificate": str(certificate)}}
    rig.start_deploy().ends(timeout=DEPLOY_SECONDS)

    before, clients = reported(rig.json("usage")), Clients(address, ENDPOINT, certificate)
    call(rig.lab, lambda: clients.use_everything("text", "vision", "embedder"))
    since = {row: counts - before.get(row, Counter()) for row, counts in reported(rig.json("usage")).items()}
    print(*sorted(clients.told.items()), sep="\n")
    assert {row: counts for row, counts in since.items() if counts} == clients.told
