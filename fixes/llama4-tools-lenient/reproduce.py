"""Reproduces the bug that llama4-tools-lenient fixes: Llama 4's tool calls are missed, or get the wrong types."""

from selftest import reproduction
from selftest.replies import Reply, llama

TEXTS = ['<function=run>{"code": "1"}</function>', "Sure. [run(code='1')]", "run(code=1)", "[run(code=1)]"]
CALL = ("run", {"code": "1"})


@reproduction(wrong=[[], [], [], [("run", {"code": 1})]], right=[[CALL]] * 4)
def calls_read_in_four_of_the_models_forms() -> object:
    return [Reply.whole(llama(), text).calls for text in TEXTS]
