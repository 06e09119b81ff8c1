"""Runs the test lab's fake Hugging Face hub, which serves the models under /srv/hub, or publishes a commit of one."""

from __future__ import annotations

import argparse
from pathlib import Path

from .models import MODELS, HubModel, checkpoint
from .server import server
from .store import Repository

ROOT = Path("/srv/hub")
PORT = 8080


def publish(root: Path, name: str) -> str:
    """Move `main` to a commit with new weights. A name that the hub lacks becomes a new model."""
    repository = Repository(root / name)
    model = MODELS.get(name, HubModel("LlamaForCausalLM", "llama", 131072))
    return repository.publish(checkpoint(model, seed=repository.resolve("main") or ""))


def main() -> None:
    parser = argparse.ArgumentParser(prog="standin-hub", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve")
    commands.add_parser("publish", help=publish.__doc__).add_argument("model", metavar="ORG/MODEL")
    options = parser.parse_args()
    if options.command == "publish":
        print(publish(ROOT, options.model))
    else:
        server(ROOT, ("", PORT)).serve_forever()
