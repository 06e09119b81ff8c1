"""Tests how the mm-encoder-budget patch groups images into calls to the vision encoder.

`encoder_calls` also checks that each image keeps its own encoding.
"""

import pytest
from selftest.media import encoder_calls, image

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]

SETTING = "VLLM_HPU_MM_ENCODER_MAX_PATCHES"


@pytest.mark.parametrize("text", ["", "0"])
def test_without_a_budget_all_are_encoded_together(monkeypatch, text):
    monkeypatch.setenv(SETTING, text)
    assert encoder_calls([image(1, 1000), image(2, 1000)]) == [[1, 2]]


def test_a_group_may_span_requests_and_an_item_without_a_grid_goes_alone(monkeypatch):
    monkeypatch.setenv(SETTING, "100")
    first = [image(1, 2), image(2), image(3), image(4, 50)]
    second = [image(4, 50), image(5, 50), image(6, 60, "video"), image(7, 40, "video")]
    assert encoder_calls(first, second) == [[1], [2], [3], [4, 5], [6, 7]]


def test_a_wrong_budget_is_named(monkeypatch):
    monkeypatch.setenv(SETTING, "64k")
    with pytest.raises(ValueError, match=f"{SETTING} is '64k'"):
        encoder_calls([image(1, 2)])
