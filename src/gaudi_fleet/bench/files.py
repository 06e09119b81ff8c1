"""Writes a benchmark run's results as JSON, CSV and an SVG plot, and reads the JSON back for `bench compare`."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
import math
import os
from collections.abc import Iterable
from pathlib import Path

from gaudi_fleet.agent import codec
from gaudi_fleet.bench import plot
from gaudi_fleet.bench.model import FORMAT, Results, Row
from gaudi_fleet.errors import FleetError, InputError, Problem

COLUMNS = [field.name for field in dataclasses.fields(Row) if field.name != "by_round"]


def paths(name: str) -> list[Path]:
    return [Path(f"{name.removesuffix('.json')}.{kind}") for kind in ("json", "csv", "svg")]


def check_free(outputs: Iterable[Path]) -> None:
    """Refuse output files that exist or cannot be written. This runs first, so that no hour-long sweep is lost."""
    for path in outputs:
        if os.path.lexists(path):
            raise InputError(Problem(str(path), "exists", "choose another --out"))
        if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
            raise InputError(
                Problem(str(path), "cannot be written", "give --out a name in a folder that you can write")
            )


def write(name: str, results: Results) -> None:
    """Replace the three files atomically, so that an interrupted sweep leaves whole ones."""
    texts = json.dumps(codec.encode(results), indent=2) + "\n", _csv(results), plot.draw(results)
    for path, text in zip(paths(name), texts, strict=True):
        write_whole(path, text)


def write_whole(path: Path, text: str) -> None:
    temporary = path.with_name(f".{path.name}.new")
    try:
        temporary.write_text(text, encoding="utf-8", errors="replace")
        temporary.replace(path)
    except OSError as error:
        raise FleetError(Problem(str(path), f"cannot be written: {error.strerror}")) from None


def read(path: str) -> Results:
    try:
        data = json.loads(Path(path).read_bytes())
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            what = f"has format {data['format']}, and this version reads up to {FORMAT}"
            raise InputError(Problem(path, what, "upgrade gaudi-fleet"))
        results = codec.decode(Results, data)
        if all(0 < value < math.inf for row in results.rows for values in row.by_round.values() for value in values):
            return results
    except OSError as error:
        raise InputError(Problem(path, f"cannot be read: {error.strerror}")) from None
    except (ValueError, RecursionError):
        pass
    raise InputError(Problem(path, "does not hold the results of a sweep", "give the .json file that bench wrote"))


def _csv(results: Results) -> str:
    text = io.StringIO()
    table = csv.DictWriter(text, ["format", *COLUMNS], extrasaction="ignore", lineterminator="\n")
    table.writeheader()
    table.writerows({"format": results.format, **codec.encode(row)} for row in results.rows)
    return text.getvalue()
