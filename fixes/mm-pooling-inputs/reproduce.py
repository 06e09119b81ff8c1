"""Reproduces the bugs that mm-pooling-inputs fixes: an embedding model crashes on M-RoPE, and ignores images."""

from selftest import reproduction
from selftest.media import embed


@reproduction(wrong="AttributeError", right=[[1, 2, 0, 2], [1, 2, 0, 2]])
def embeddings_of_text_with_mrope() -> object:
    return embed([], [], mrope=True)


@reproduction(wrong=[[1, 2, 0, 1], [1, 2, 0, 1]], right=[[1, 2, 7, 1], [1, 2, 9, 1]])
def embeddings_of_two_images() -> object:
    return embed([7], [9], mrope=False)
