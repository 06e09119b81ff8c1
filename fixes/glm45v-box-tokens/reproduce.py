"""Reproduces the bug that glm45v-box-tokens fixes: GLM-4.5V's box tokens reach the client in its replies."""

from selftest import reproduction
from selftest.replies import GLM, Reply

BOXED = "<|begin_of_box|>4<|end_of_box|>"
TEXT = f"So {BOXED}.</think>It is {BOXED}."


@reproduction(wrong=[Reply(f"So {BOXED}.", f"It is {BOXED}.", [])] * 2, right=[Reply("So 4.", "It is 4.", [])] * 2)
def a_whole_and_a_streamed_reply() -> object:
    return [Reply.whole(GLM, TEXT), Reply.streamed(GLM, TEXT)]
