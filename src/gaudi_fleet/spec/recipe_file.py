"""Defines the keys of a recipe, the YAML file that says how vLLM serves one model, as pydantic models.

The format is the Gaudi Cookbook's, with gaudi-fleet's own keys under `fleet`.
"""

from __future__ import annotations

from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, PlainValidator, model_validator

from gaudi_fleet.spec.flags import parse_size
from gaudi_fleet.spec.locations import quoted
from gaudi_fleet.spec.scalars import (
    Env,
    EnvName,
    FixId,
    NonEmptyText,
    Probes,
    Text,
    Version,
    json_types,
    matching,
    text,
)
from gaudi_fleet.spec.validation import InvalidValue, Section

HUB_ID = r"\w[\w.-]*(/\w[\w.-]*)?"


def _cards(value: Any) -> int:
    if text(value) not in ("1", "2", "4", "8"):
        raise InvalidValue(f"a replica cannot have {quoted(value)} cards", "use 1, 2, 4 or 8")
    return int(value)


def _bound(value: Any) -> float:
    if (number := parse_size(text(value))) is None:
        raise InvalidValue(f"{quoted(value)} is not a number")
    return number


Bound = Annotated[float, PlainValidator(_bound), json_types("number", "string")]


class Rule(Section):
    """A setting that is known to harm this model. It is about one flag, variable or fix, or the image's version."""

    flag: Annotated[Text, matching(r"-\S+", "a flag", "write it like --max-model-len")] | None = None
    env: EnvName | None = None
    fix: FixId | None = Field(default=None, description="A fix that must run.")
    image_from: Version | None = Field(default=None, description="The earliest image version that is allowed.")
    at_least: Bound | None = None
    at_most: Bound | None = None
    never: NonEmptyText | None = Field(default=None, description="A pattern with * that the value must not match.")
    with_fix: FixId | None = Field(
        default=None, description="The flag or variable is set if, and only if, this fix runs."
    )
    default: Text | None = Field(
        default=None, description="The engine's value when none is set. Without it, unset breaks a bound."
    )
    when: EnvName | None = Field(default=None, description="The rule holds only while this variable is true.")
    because: NonEmptyText = Field(
        description='The harm, worded to follow the setting: "corrupts this model\'s output".'
    )
    instead: NonEmptyText | None = Field(default=None, description="The next step, if the obvious one will not do.")

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if len(self.model_fields_set & {"flag", "env", "fix", "image_from"}) != 1:
            raise InvalidValue("a rule is about one thing", "give one of flag, env, fix and image_from")
        if bool(self.model_fields_set & {"at_least", "at_most", "never", "with_fix"}) != bool(self.flag or self.env):
            raise InvalidValue("at_least, at_most, never and with_fix go with flag or env, and each of those needs one")
        return self


class Additions(Section):
    """What gaudi-fleet adds to the cookbook's format."""

    rules: tuple[Rule, ...] = ()
    probes: Probes = Field(default={}, description="For each probe: block, warn, off, or its settings.")


class CookbookSection(Section):
    # The cookbook's format has no version and gains keys, so unknown ones are ignored.
    model_config = ConfigDict(extra="ignore")


class Meta(CookbookSection):
    tasks: tuple[Text, ...] = Field(
        default=(), description="text, multimodal, embedding or reranking. These choose probes."
    )


class Model(CookbookSection):
    model_id: Annotated[
        Text, matching(f"{HUB_ID}|/.+", "a model's id or an absolute path", "write it like google/gemma-4-31B-it")
    ]


class Cards(CookbookSection):
    total: Annotated[int, PlainValidator(_cards), json_types("integer", "string")]


class VerifiedOn(CookbookSection):
    vllm_gaudi: Text | None = None
    vllm_gaudi_commit: Text | None = None
    gaudi_sw: Text | None = None


class Gaudi(CookbookSection):
    cards: Cards
    image: VerifiedOn = VerifiedOn.model_construct()
    env: Env = Field(default={})
    setup: tuple[Text, ...] = Field(
        default=(), description="Shell lines, run after the environment is set and before the fixes."
    )
    serve_model: NonEmptyText | None = Field(default=None, description="What to load in place of the model's id.")
    serve_args: tuple[Text, ...] = Field(default=(), description="Everything after the model, one argument per item.")
    required_fixes: tuple[FixId, ...] | None = Field(
        default=None, description="Fixes to run besides the image's profile. An empty list leaves the image unpatched."
    )
    port: Text | None = Field(
        default=None, description="Not a TCP port: the cookbook's folder from which this model's image is built."
    )


class RecipeFile(CookbookSection):
    """How to serve one model on Gaudi 2."""

    meta: Meta = Meta.model_construct()
    model: Model
    gaudi: Gaudi
    fleet: Additions = Additions.model_construct()
