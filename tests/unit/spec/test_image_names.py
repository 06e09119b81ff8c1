"""Tests that image names are accepted or refused as Docker would, and that a refusal gives its reason."""

import pytest

from gaudi_fleet.spec.image_names import check_image_name
from gaudi_fleet.spec.validation import InvalidValue
from support.image_name_cases import REFUSED, TAKEN


@pytest.mark.parametrize("name", [*TAKEN, "[2001:db8::1]:5000/vllm"])
def test_a_name_that_docker_takes_is_taken(name):
    assert check_image_name(name) is None


@pytest.mark.parametrize(("name", "message"), REFUSED)
def test_a_name_that_docker_refuses_is_refused_with_the_reason(name, message):
    with pytest.raises(InvalidValue) as caught:
        check_image_name(name)
    assert message in "; ".join(caught.value.args)
