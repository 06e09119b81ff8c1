"""Download small real models for the tests' fake Hugging Face hub to serve. Usage: fetch_models.py FOLDER [MODEL...]"""

import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from gaudi_fleet.lab.standins.hub.store import Repository

COMMITS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
WANTED = ["*.json", "*.txt", "model.safetensors"]

if __name__ == "__main__":
    for model in sys.argv[2:] or COMMITS:
        with tempfile.TemporaryDirectory() as cache:
            folder = Path(snapshot_download(model, revision=COMMITS[model], allow_patterns=WANTED, cache_dir=cache))
            files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        Repository(Path(sys.argv[1], model)).publish(files)
