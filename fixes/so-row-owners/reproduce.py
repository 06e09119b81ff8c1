"""Reproduces the bugs that so-row-owners fixes: with structured outputs, a partial prefill crashes or gets a token."""

from selftest import reproduction
from selftest.worker import Worker


@reproduction(wrong="IndexError", right={"chunk": [], "grammar": [33]})
def grammar_below_an_unfinished_chunk() -> object:
    worker = Worker()
    worker.add("chunk", [1] * 40)
    worker.add("grammar", [1])
    return worker.step("chunk", "grammar", chunks={"chunk": 16}, grammars={"grammar": 33})


@reproduction(wrong=[2], right=[])
def tokens_of_an_unfinished_chunk_after_a_grammar_step() -> object:
    worker = Worker()
    worker.add("grammar", [1])
    worker.add("chunk", [1] * 40)
    worker.step("grammar", grammars={"grammar": 33})
    return worker.step("chunk", chunks={"chunk": 16})["chunk"]
