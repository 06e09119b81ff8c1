"""Tests reading the YAML of fleet files and recipes as people write it, and refusing bad files with a line number."""

import codecs
import contextlib
import copy
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gaudi_fleet.errors import InputError
from gaudi_fleet.spec import load_fleet
from support import REPOSITORY
from support.spec_project import (
    GEMMA,
    HEAD,
    REF,
    TINY,
    fleet_text,
    in_project,
    load,
    problems,
    service,
    tiny,
    write,
)

__all__ = ["in_project"]

CLEAN = fleet_text(GEMMA, "drain_timeout: 30m", "env: {GREETING: grüß}")
QUICK = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "  # a comment\n"),
        CLEAN.rstrip(),
        CLEAN + "---\n",
        CLEAN.replace("replicas: 4", 'replicas: "4"'),
        CLEAN.replace("30m", "1800"),
        CLEAN.replace("30m", "0.5h"),
        CLEAN.replace("30m", "29m60s"),
        CLEAN + "    args:\n    hosts: ~\nweights:\n",
    ],
    ids=range(16),
)
def test_a_file_saved_or_typed_another_way_gives_the_same_fleet(content):
    assert load(content) == load(CLEAN)


def test_anchors_and_merges_are_expanded_and_a_key_of_its_own_wins():
    fleet = load(f"""{HEAD}
x-common: &common {{recipe: {GEMMA}, image: &image v0.26.0, replicas: 3, port: 1}}
x-more: &more {{replicas: 5, routing: prefix}}
services:
  a: {{port: 8001, <<: [*common, *more], image: *image}}
""")
    only = fleet.services["a"]
    assert (only.port, only.replicas, only.routing, only.image.version) == (8001, 3, "prefix", "v0.26.0")


@pytest.mark.parametrize("typed", ["True", "None", "0.90", "010", "no", "1e3", "1_000", "12:30", "0x1F", "2026-01-02"])
def test_an_unquoted_scalar_reaches_the_engine_as_typed(typed):
    launch = service(tiny(), f"env: {{A: {typed}}}", f"args: [--response-role, {typed}]").launch
    assert (launch.env, launch.args) == ({"A": typed}, (("--response-role",), (typed,)))


def test_null_is_text_among_arguments_and_in_quotes():
    launch = service(tiny(), "env: {A: 'null', B: null, C: ''}", "args: [--response-role, null]").launch
    assert (launch.env, launch.args[1]) == ({"A": "null", "C": ""}, ("null",))


@settings(QUICK, max_examples=60)
@given(st.text(st.sampled_from("$%\"'\\ \n\t{}#:-=é😀") | st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_reaches_the_launch_unchanged(text):
    keys = {"env": {"A": text}, "args": [f"--response-role={text}"], "served_names": [f"x{text}"]}
    launch = service(tiny(), *(f"{key}: {json.dumps(value)}" for key, value in keys.items())).launch
    assert launch.env == {"A": text}
    assert launch.args == ((f"--response-role={text}",),)
    assert launch.served_names == (TINY, f"x{text}")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 50))
UNREADABLE = [
    ("", "1: the file is empty"),
    ("# only a comment\n", "1: the file is empty"),
    ("name: a\nservices:\n\tllm: {}\n", "3: YAML does not allow a tab here; use spaces"),
    (CLEAN + "    port: 8002\n", "11: duplicate key port, first given on line 8"),
    ("a: b\nname:\xa0a\nimages: {}\n", "2: this has a no-break space"),
    ("images:\n\xa0 a: b\n", "2: this has a no-break space"),
    ('"\\ud800": 1\n', "1: the key '\\ud800' holds a lone surrogate"),
    ("- a\n", "1: expected lines of `key: value`"),
    ("name: a\n---\nname: b\n", "3: a second document begins here"),
    ("name: a\nimages: [b\n", "3: not valid YAML"),
    ("name: a\n# gr\xfc\xdf\n".encode("cp1252"), "2: this is not UTF-8 text"),
    ("name: a\nb: \x1b\n", "2: YAML does not allow the character U+001B"),
    ('name: a\nb: "\\Uffffffff"\n', "2: this escape is not a character"),
    ("name: !!python/name:os.getcwd\n", "1: the tag tag:yaml.org,2002:python/name:os.getcwd is not supported"),
    ("name: &a [*a]\n", "1: *a has no complete &a above it"),
    ("name: {{ name }}\n", "1: a key must be text"),
    ("<<: 3\n", "1: << merges only mappings"),
    ("#" * 300_000, "1: the file is over the limit of 256 KiB"),
    ("name: " + "[" * 100_000, "1: this is nested deeper than the limit of 32 levels"),
    (CHAIN, "32: this is nested deeper than the limit of 32 levels"),
    (BOMB, "6: with its aliases expanded, this is over the limit of 1 MiB"),
]


@pytest.mark.parametrize(("content", "message"), UNREADABLE, ids=[message for _, message in UNREADABLE])
def test_an_unreadable_file_is_refused_with_its_line(content, message):
    (only,) = problems(content)
    assert only.startswith(f"inventory/prod.yaml:{message}")


@pytest.mark.parametrize("path", ["absent.yaml", "."])
def test_a_path_that_is_no_file_is_refused(path):
    with pytest.raises(InputError, match="cannot be read"):
        load_fleet(Path(path))


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


def mutated(document, path, value, as_key):
    parent = document = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    if as_key and isinstance(parent, dict):
        parent[str(value)] = parent.pop(path[-1])
    else:
        parent[path[-1]] = value
    return json.dumps(document, default=str)


ODD = [
    None,
    "",
    " ",
    "-",
    "--",
    "\0",
    "~\0",
    "\ud800",
    "[key]",
    "²",
    "9" * 5000,
    "a/" * 3000,
    "$",
    "${",
    -1,
    0.5,
    [],
    {},
]
ODD += [[[]], [None], {"a": None}, {"a": {"b": []}}, "--max-model-len", "-tp", "--tokenizer", "--served-model-name"]
SECRET = {"command": ["./key", "a"]}
FLEET = {
    "name": "prod",
    "images": {"a": {"ref": REF, "version": "v0.30.0", "allow_version": ["x"]}, "v0.26.0": REF},
    "registry_login": {"user": "a", "password": {"file": "a"}},
    "weights": {"path": "/a", "shared": True, "endpoint": "http://a", "token": {"env": "A"}},
    "downloads": {"parallel": 1, "ca_file": "prod.yaml"},
    "allow_from": ["a"],
    "timers": {"ssh_timeout": 1},
    "services": {
        "a": {
            "recipe": TINY,
            "image": "a",
            "replicas": 1,
            "port": 1,
            "hosts": ["a"],
            "env": {"A": "b"},
            "args": ["--seed", "1"],
            "drop_args": ["--dtype"],
            "mounts": ["/a:/b"],
            "api_keys": [SECRET],
            "fixes": {"pack": "builtin", "skip": ["rope-cpu-cache"]},
            "probes": {"needle": {"tokens": 5}},
            "routing": "prefix",
            "max_unavailable": "5%",
        }
    },
}
RECIPE = yaml.safe_load((REPOSITORY / "recipes/poolside/Laguna-S-2.1/recipe.yaml").read_text())
RECIPE["gaudi"] |= {
    "env": {"A": "/a"},
    "serve_model": "$A",
    "setup": ["true"],
    "required_fixes": ["laguna-moe-sigmoid-routing"],
}


def test_the_files_that_are_mutated_below_are_sound():
    write(f"recipes/{TINY}/recipe.yaml", json.dumps(RECIPE))
    assert load(json.dumps(FLEET)).services["a"].launch.cards == 4


@settings(QUICK, max_examples=150)
@given(st.data())
def test_no_wrong_value_in_either_file_ends_in_a_traceback(data):
    texts = {"fleet": json.dumps(FLEET), "recipe": json.dumps(RECIPE)}
    kind, document = data.draw(st.sampled_from([("fleet", FLEET), ("recipe", RECIPE)]))
    path = data.draw(st.sampled_from(list(places_in(document))[1:]))
    texts[kind] = mutated(document, path, data.draw(st.sampled_from(ODD)), data.draw(st.booleans()))
    write(f"recipes/{TINY}/recipe.yaml", texts["recipe"])
    with contextlib.suppress(InputError):
        assert load(texts["fleet"]).name
