"""Tokenizes text for the fake vLLM server, with one token for each word, digit and punctuation mark.

This toy tokenizer is one regular expression, to keep it cheap.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence

BOS, TURN, IMAGE, THOUGHT_END = "<bos>", "<turn>", "<image>", "</think>"
VOCABULARY = 262144

_PIECE = re.compile(r" ?[A-Za-z]{1,12}|<bos>|</think>|<tool_call>|.", re.DOTALL)
_FIXED = {
    "<pad>": 0,
    "<eos>": 1,
    BOS: 2,
    TURN: 4,
    IMAGE: 5,
    THOUGHT_END: 16,
    **{chr(n): n - 16 for n in range(33, 127)},
}
_pieces = {number: piece for piece, number in _FIXED.items()}


def split(text: str) -> list[str]:
    """Cut a text into pieces, of which a full stop is always one of its own.

    Each distinct sentence is cut only once, because a long prompt repeats its sentences.
    """
    known: dict[str, list[str]] = {}
    pieces = []
    for sentence in text.split("."):
        if sentence not in known:
            known[sentence] = _PIECE.findall(f"{sentence}.")
        pieces += known[sentence]
    return pieces[:-1]


def number(piece: str) -> int:
    """Return a piece's token id, which is a hash, and remember it so that `piece` can turn it back."""
    found = _FIXED.get(piece)
    if found is None:
        found = 2048 + zlib.crc32(piece.encode(errors="replace")) % (VOCABULARY - 2048)
        _pieces[found] = piece
    return found


def numbers(pieces: Sequence[str]) -> list[int]:
    known = {piece: number(piece) for piece in set(pieces)}
    return [known[piece] for piece in pieces]


def piece(token: int) -> str:
    if token not in _pieces:
        _pieces[token] = f"<unused{token}>"
        _FIXED[_pieces[token]] = token
    return _pieces[token]
