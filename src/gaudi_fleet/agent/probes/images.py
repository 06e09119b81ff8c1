"""Generates single-colour PNG images as parts of a chat message, to test that a served model can see images."""

from __future__ import annotations

import base64
import random
import struct
import zlib
from typing import Any

Colour = tuple[int, int, int]

COLOURS: dict[str, Colour] = {"red": (225, 10, 10), "green": (10, 180, 10), "blue": (10, 10, 225)}
WHITE = (240, 240, 240)
SIDE = 224


def image_part(colour: Colour) -> dict[str, Any]:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    shade = bytes(value + random.randrange(16) for value in colour)  # A random shade misses the image cache.
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + shade * SIDE) * SIDE)
    image = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(image).decode()}"}}
