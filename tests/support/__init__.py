"""Helpers and recorded data that several tests and benchmarks share."""

from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
DATA = Path(__file__).parent / "data"
STORED = Path(__file__).parent / "stored"
