"""Tests which probes (known-answer checks) an engine gets from its flags and settings, and refusing bad settings."""

import re
from dataclasses import replace

import pytest
import yaml

from gaudi_fleet.agent import codec
from gaudi_fleet.agent.model.probes import Choice, Mode, Suite
from gaudi_fleet.agent.probes import SettingError, choose
from gaudi_fleet.agent.probes.builtin import PROBES
from support import REPOSITORY
from support.standin import EMBEDDER, GEMMA, HYBRID, IMAGE_EMBEDDER, LAGUNA, PLAIN, RERANKER

PAGE = (REPOSITORY / "docs/probes.md").read_text()
GENERAL = {"exact", "logprobs", "sampling", "isolation", "warm-up", "speed"}


def chosen(subject, *layers):
    return {choice.name: choice for choice in choose(subject, *layers).choices}


@pytest.mark.parametrize(
    ("kind", "block", "warn"),
    [
        (PLAIN, {"health", "needle", "drift"}, GENERAL),
        (GEMMA, {"health", "tools", "needle", "drift"}, GENERAL | {"bos", "vision"}),
        (LAGUNA, {"health", "tools", "needle", "drift"}, GENERAL | {"reasoning"}),
        (EMBEDDER, {"health", "embedding"}, set()),
        (IMAGE_EMBEDDER, {"health", "embedding"}, {"image-embedding"}),
        (RERANKER, {"health", "scoring"}, set()),
        (HYBRID, {"health", "needle", "drift"}, GENERAL | {"cache", "padding"}),
    ],
)
def test_probes_follow_from_what_the_engine_is(kind, block, warn):
    modes = {name: choice.mode for name, choice in chosen(kind.subject).items() if choice.mode is not Mode.OFF}
    assert modes == dict.fromkeys(block, Mode.BLOCK) | dict.fromkeys(warn, Mode.WARN)


def test_the_probes_for_hybrids_are_off_for_other_models_until_they_are_named():
    found = chosen(PLAIN.subject, {"padding": {"tokens": "4k"}})
    assert (found["cache"].mode, found["padding"].mode) == (Mode.OFF, Mode.WARN)
    assert not {"cache", "padding"} & chosen(replace(HYBRID.subject, prefix_caching=False, max_seqs=2)).keys()


def test_later_layers_win_setting_by_setting():
    layers = {"needle": {"tokens": "4k", "timeout": "2m"}}, {"needle": "warn"}, {"needle": {"tokens": "64K"}}
    assert chosen(PLAIN.subject, *layers)["needle"] == Choice("needle", Mode.WARN, {"tokens": 65536, "timeout": 120})


@pytest.mark.parametrize("off", ["off", False, {"mode": False}, Mode.OFF])
def test_off_is_off_however_yaml_read_it(off):
    assert chosen(PLAIN.subject, {"exact": off})["exact"].mode is Mode.OFF


def test_a_probe_is_left_out_once_its_flag_is_removed():
    assert "reasoning" not in chosen(replace(LAGUNA.subject, reasoning=False), {"reasoning": "block"})


def test_a_setting_brings_vision_to_a_model_whose_flags_do_not_show_it():
    assert "vision" in chosen(PLAIN.subject, {"vision": {"images": 1}})


@pytest.mark.parametrize(
    ("layer", "probe", "setting", "text"),
    [
        ({"neddle": "warn"}, "neddle", None, "did you mean needle?"),
        ({"needle": "wran"}, "needle", None, "did you mean warn?"),
        ({"needle": True}, "needle", None, "block, warn or off"),
        ({"needle": None}, "needle", None, "block, warn or off"),
        ({"needle": {"mode": ["block"]}}, "needle", "mode", "block, warn or off"),
        ({"needle": {"token": 5}}, "needle", "token", "did you mean tokens?"),
        ({"needle": {"tokens": 0}}, "needle", "tokens", "above 0"),
        ({"needle": {"tokens": True}}, "needle", "tokens", "whole number"),
        ({"needle": {"depths": [0.5, 2]}}, "needle", "depths", "from 0 to 1"),
        ({"needle": {"depths": []}}, "needle", "depths", "not empty"),
        ({"sampling": {"skip": ["schema"]}}, "sampling", "skip", "response_format, seed"),
        ({"vision": {"timeout": "soon"}}, "vision", "timeout", "a duration"),
        ({"health": {"timeout": float("nan")}}, "health", "timeout", "a duration"),
        ({"mine": {"question": "Why?"}}, "mine", None, "answer is missing"),
        ({"mine": {"question": "Why?", "anwser": "So"}}, "mine", "anwser", "did you mean answer?"),
        ({"mine": {"question": "Is it?", "answer": True}}, "mine", "answer", "in quotes"),
        ({"mine": {"command": "ls -l"}}, "mine", "command", "a list"),
        ({"mine": {"command": ["ls"], "answer": "x"}}, "mine", "command", "not both"),
        ({"my probe": {"command": ["ls"]}}, "my probe", None, "cannot name a probe"),
    ],
)
def test_a_mistake_says_where_it_is_and_what_was_meant(layer, probe, setting, text):
    with pytest.raises(SettingError, match=re.escape(text)) as raised:
        choose(PLAIN.subject, layer)
    assert (raised.value.probe, raised.value.setting) == (probe, setting)


def test_the_documented_example_is_valid_and_survives_encoding():
    example = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])["services"]["gemma"]["probes"]
    suite = choose(GEMMA.subject, example)
    assert example.keys() <= {choice.name for choice in suite.choices}
    assert codec.loads(Suite, codec.dumps(suite)) == suite


def test_every_setting_is_documented():
    for probe in PROBES.values():
        for setting in probe.settings:
            assert f"`{probe.name}.{setting}`" in PAGE
