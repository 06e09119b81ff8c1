"""Defines the keys of the fleet file, the YAML file that lists a fleet's images and services, as pydantic models.

Editors show the class docstrings and the descriptions.
"""

from __future__ import annotations

import dataclasses
import hashlib
import ipaddress
import posixpath
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, PlainValidator, create_model, model_validator

from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.spec.environment import HUB_TOKEN
from gaudi_fleet.spec.image_names import check_image_name
from gaudi_fleet.spec.locations import quoted
from gaudi_fleet.spec.model import COOKBOOK, Downloads, Provision, Service, Weights
from gaudi_fleet.spec.scalars import (
    SECONDS,
    Duration,
    Env,
    FixId,
    NonEmptyText,
    Probes,
    Switch,
    Text,
    Version,
    json_types,
    matching,
    seconds_in,
    text,
    whole_number,
)
from gaudi_fleet.spec.validation import InvalidValue, Section

OUR_PORTS = range(20000, 30000)
NUMBER = json_types("integer", "string")
KEY_NAME = "[A-Za-z0-9][A-Za-z0-9._@-]{0,63}"
KEY_NAME_RULE = "use at most 64 of A-Z, a-z, 0-9 and . _ @ -, starting with a letter or digit"


def _port(value: Any) -> int:
    port = whole_number(1, 65535)(value)
    if port in OUR_PORTS:
        raise InvalidValue(
            f"{port} is kept for engines and gates", f"choose one outside {OUR_PORTS[0]}-{OUR_PORTS[-1]}"
        )
    return port


def _ref(ref: str) -> str:
    name, _, digest = ref.partition("@")
    check_image_name(name)
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        lacks = "a digest that is not sha256: and 64 hex digits" if digest else "no digest, and a tag can move"
        raise InvalidValue(f"{name} has {lacks}", f"`gaudi-fleet image pin {name}` prints the reference to use")
    return ref


def _url(url: str) -> str:
    if "@" in url:
        raise InvalidValue("holds a login, and secrets never go in this file", "remove it from the address")
    if not re.fullmatch(r"https?://[^\s/]+\S*", url):
        raise InvalidValue(f"{quoted(url)} is not a URL", "start it with http:// or https://")
    return url.rstrip("/")


def _address(address: str) -> str:
    if re.fullmatch(r"(\w[\w-]*\.)*[A-Za-z][\w-]*\.?", address, re.ASCII):
        return address
    try:
        network = ipaddress.ip_network(address.replace("%", "?"), strict=False)
    except ValueError:
        raise InvalidValue(f"{quoted(address)} is not a host name, an address or a network", "give one each") from None
    if network.network_address != ipaddress.ip_interface(address).ip:
        raise InvalidValue(f"{address} is neither one address nor a network", f"write {network}, or leave out the /")
    return address


def _origin(origin: str) -> str:
    """Return an origin as browsers send it: in lower case, with no last slash and no default port."""
    plain = re.sub("^(https://.*):443$|^(http://.*):80$", r"\1\2", origin.lower().removesuffix("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?", plain):
        next_step = 'write it like "https://chat.example.com", with no path, or "*" alone for every origin'
        raise InvalidValue(f"{quoted(origin)} is not an origin", next_step)
    return plain


def _sha256(typed: str) -> str:
    # The message does not quote the value, because the user may have written the key itself here.
    digest = typed.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InvalidValue("must be 64 hex digits", "`gaudi-fleet key new NAME` prints a key and its hash")
    if digest in (hashlib.sha256(nothing).hexdigest() for nothing in (b"", b"\n")):
        raise InvalidValue("is the hash of an empty key", "`gaudi-fleet key new NAME` prints a key and its hash")
    return digest


def _variable(name: str) -> str:
    # The message does not quote the name, because the user may have written the secret itself here.
    if not (name.isascii() and name.isidentifier()) or HUB_TOKEN.fullmatch(name):
        raise InvalidValue("must be the name of an environment variable", "write it like HF_TOKEN, with no $")
    return name


def _mount(mount: str) -> str:
    match = re.fullmatch("(/[^:]*):(/[^:]*)(?:(:ro)|:rw)?", mount)
    if not match:
        raise InvalidValue(
            f"{quoted(mount)} is not HOST:CONTAINER[:ro]", "use two absolute paths with no colon in them"
        )
    if posixpath.normpath(match[2]) in ("/", "//", COOKBOOK):
        raise InvalidValue(f"{quoted(mount)} would hide {match[2]} in the container", "mount it somewhere else")
    return f"{match[1]}:{match[2]}{match[3] or ''}"


def _distinct_targets(mounts: tuple[str, ...]) -> tuple[str, ...]:
    targets = [posixpath.normpath(mount.split(":")[1]) for mount in mounts]
    if twice := [target for target in targets if targets.count(target) > 1]:
        raise InvalidValue(f"{quoted(twice[0])} is mounted twice", "keep one")
    return mounts


def _file_pattern(pattern: str) -> str:
    if pattern.startswith("/") or ".." in pattern.split("/"):
        raise InvalidValue(f"{quoted(pattern)} is not a path inside the model's repository", "write it like original/*")
    pattern = pattern.removeprefix("./")
    return f"{pattern}*" if pattern.endswith("/") else pattern


def _bake(value: Any) -> float:
    if (seconds := seconds_in(text(value))) > SECONDS["d"]:
        raise InvalidValue(f"{quoted(value)} is more than a day", "to wait for longer, write `promote: manual`")
    return seconds


def _share(value: Any) -> float:
    # A bare number is refused, since 0.5 could be half of the conversations, or one in 200.
    match = re.fullmatch(r"([0-9]{0,3}(?:\.[0-9]{1,2})?) ?%", text(value).strip())
    if not (match and 0 < float(match[1] or 0) < 100):
        raise InvalidValue(f"{quoted(value)} is not a percentage from 0.01% to 99.99%", "write it like 5% or 0.5%")
    return float(match[1])


def _hosts(value: Any) -> str | tuple[str, ...]:
    if not value or isinstance(value, dict):
        raise InvalidValue("must be an inventory group or a list of host names", "remove the key to use every host")
    return tuple(dict.fromkeys(map(text, value))) if isinstance(value, list) else text(value)


Name = Annotated[
    Text,
    matching(
        "[a-z0-9]([a-z0-9._-]{0,38}[a-z0-9])?",
        "a name that units, containers and HAProxy can all take",
        "use at most 40 of a-z, 0-9 and . _ -, with a letter or digit at each end",
    ),
]
KeyName = Annotated[Text, matching(KEY_NAME, "a name for a key", KEY_NAME_RULE)]
Alias = Annotated[Text, matching(r"[^\x00-\x1f\x7f]{1,200}", "an alias", "use 1 to 200 characters on one line")]
Port = Annotated[int, PlainValidator(_port), NUMBER]
Limit = Annotated[int, PlainValidator(whole_number(1, 1_000_000)), NUMBER]
ServiceNames = Annotated[tuple[Text, ...], Field(min_length=1)]
Url = Annotated[Text, AfterValidator(_url)]
Address = Annotated[Text, AfterValidator(_address)]
GaudiRelease = Annotated[Text, matching(r"[0-9]+(\.[0-9]+){2}(-[0-9]+)?", "a release", "write 1.24.1 or 1.24.1-482")]
ServedName = Annotated[Text, matching("[^-].*", "a name that vLLM can serve", "it must not be empty or start with -")]
Budget = Annotated[Text, matching("[1-9][0-9]{0,3}|([1-9][0-9]?|100) ?%", "a count or a percentage", "write 1 or 25%")]


class SecretEntry(Section):
    """Where a secret comes from. Give exactly one of these keys."""

    env: Annotated[Text, AfterValidator(_variable)] | None = None
    file: NonEmptyText | None = None
    command: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_the_value(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise InvalidValue(
                "a secret never goes in this file", "write {env: NAME}, {file: PATH} or {command: [...]}"
            )
        return data

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise InvalidValue("a secret has exactly one source", "give one of env, file and command")
        return self


class ImageEntry(Section):
    """A container image. If the label is the image's version, the `ref` alone is enough."""

    model_config = ConfigDict(json_schema_extra={"type": ["object", "string"]})

    ref: Annotated[Text, AfterValidator(_ref)] = Field(description="REGISTRY/NAME@sha256:DIGEST")
    version: Version | None = Field(default=None, description="The version of vllm-gaudi. By default, the label.")
    allow_gaudi_sw: tuple[NonEmptyText, ...] = Field(
        default=(), description="Gaudi software releases to accept in the image, even if driver or recipe differ."
    )
    allow_version: tuple[NonEmptyText, ...] = Field(
        default=(), description="Versions that the image may report in place of `version`."
    )
    allow_port: tuple[NonEmptyText, ...] = Field(
        default=(), description="The cookbook's ports that the image holds, although the check cannot find them."
    )

    @model_validator(mode="before")
    @classmethod
    def _bare_ref(cls, data: Any) -> Any:
        return {"ref": _ref(text(data))} if isinstance(data, str) else data


class FixesEntry(Section):
    """Which engine fixes to apply, and from which pack."""

    pack: NonEmptyText = Field(default="builtin", description="builtin, none, or the path of a cookbook checkout.")
    only: tuple[FixId, ...] | None = None
    skip: tuple[FixId, ...] = ()


class CanaryEntry(Section):
    """A new release serves on one replica first, and is compared with the old replicas."""

    bake: Annotated[float, PlainValidator(_bake), json_types("string", "number")] | None = Field(
        default=None, description="For how long they are compared. By default 10m, or not at all if `promote: manual`."
    )
    share: Annotated[float, PlainValidator(_share), json_types("string")] | None = Field(
        default=None, description="The canary's part of the conversations, such as 5%. By default, an equal one."
    )
    promote: Literal["auto", "manual"] = Field(
        default="auto", description="With manual, the rollout pauses after the canary, until `gaudi-fleet promote`."
    )


class Overrides(Section):
    """What a service changes in its recipe."""

    env: Env = Field(default={}, description="Variables added to the recipe's. null removes a variable.")
    args: tuple[Text, ...] = Field(
        default=(),
        description="Arguments of `vllm serve`, one per item. A flag replaces the recipe's flag of that name.",
    )
    drop_args: tuple[Text, ...] = Field(
        default=(), description="Flags of the recipe to leave out, without their values."
    )
    mounts: Annotated[tuple[Annotated[Text, AfterValidator(_mount)], ...], AfterValidator(_distinct_targets)] = Field(
        default=(), description="HOST:CONTAINER[:ro]"
    )
    served_names: tuple[ServedName, ...] = Field(default=(), description="Names to serve besides the model's id.")
    # With less, the probes could not get their answers.
    max_output_tokens: Annotated[int, PlainValidator(whole_number(256, 99_999_999)), NUMBER] | None = Field(
        default=None, description="The most tokens in an answer, whatever a request asks. By default, the context."
    )
    fixes: FixesEntry = FixesEntry.model_construct()
    probes: Probes = Field(default={}, description="For each probe: block, warn, off, or its settings.")


class EngineEntry(Overrides):
    """The part of a service that decides what its engine runs."""

    recipe: NonEmptyText = Field(description="An id under recipes/, or a path.")
    image: NonEmptyText = Field(description="A label under `images`.")


class ServiceEntry(EngineEntry):
    """A model that is served by some replicas, behind the balancers."""

    replicas: Annotated[int, PlainValidator(whole_number(0, 9999)), NUMBER]
    port: Port | None = Field(
        default=None, description="A port of its own, on every balancer. It is optional if there is an `endpoint`."
    )
    hosts: Annotated[str | tuple[str, ...] | None, PlainValidator(_hosts), json_types("string", "array")] = Field(
        default=None, description="An inventory group, or a list of names."
    )
    standby: Annotated[int, PlainValidator(whole_number(0, 9999)), NUMBER] = Field(
        default=0, description="More hosts on which to stage the image and weights, so that `heal` downloads nothing."
    )
    revision: Annotated[Text, matching(r"[^\s-]\S*", "a branch, a tag or a commit", "write it like main")] = Field(
        default="main",
        description="The revision of the weights. It is resolved once, and kept until this line changes.",
    )
    extra_files: tuple[Annotated[NonEmptyText, AfterValidator(_file_pattern)], ...] = Field(
        default=(),
        description="Patterns, like original/*, of the model's files to download although vLLM would not load them.",
    )
    routing: Literal["prefix", "least-busy"] = Service.routing
    api_keys: tuple[SecretEntry, ...] = ()
    max_queued: Annotated[int, PlainValidator(whole_number(0, 99_999)), NUMBER] | None = Field(
        default=None, description="Requests that may wait for each replica. More get 429. By default, any number."
    )
    max_unavailable: Budget = Field(
        default="1", description="Replicas that a rollout may have out at once: a count or a percentage."
    )
    allow_downtime: Switch = False
    canary: CanaryEntry | None = None
    start_timeout: Duration = Service.start_timeout
    drain_timeout: Duration = Service.drain_timeout


class EndpointEntry(Section):
    """One port for every model. A request's `model` chooses the service."""

    port: Port = Field(description="The port for clients, on every balancer.")
    cors: tuple[Annotated[Text, AfterValidator(_origin)], ...] = Field(
        default=(), description='The origins of the web pages that may call the fleet, or "*".'
    )
    aliases: dict[Alias, ServiceNames] = Field(
        default={}, description="More names for `model`. Each stands for the first of its services that has a replica."
    )


class KeyEntry(Section):
    """A named API key. Give exactly one of `secret` and `sha256`."""

    secret: SecretEntry | None = None
    sha256: Annotated[Text, AfterValidator(_sha256)] | None = Field(
        default=None, description="The key's hash, which may stand in git."
    )
    services: ServiceNames | None = Field(default=None, description="The services that it may use. By default, all.")
    requests_per_minute: Limit | None = Field(default=None, description="On each balancer. By default, no limit.")
    concurrent: Limit | None = Field(default=None, description="Requests at once, on each balancer.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.secret is None) == (self.sha256 is None):
            raise InvalidValue("a key has exactly one of `secret` and `sha256`", "see `gaudi-fleet key new --help`")
        return self


class LoginEntry(Section):
    """The login for the image registry."""

    user: NonEmptyText
    password: SecretEntry


class WeightsEntry(Section):
    """Where model weights come from, and where hosts keep them."""

    path: Annotated[Text, matching("/+[^:/][^:]*", "a folder to mount", "use an absolute path with no colon")] = (
        Weights.path
    )
    shared: Switch = Field(default=False, description="All hosts see the same files at `path`.")
    endpoint: Url = Weights.endpoint
    token: SecretEntry | None = None


class DownloadsEntry(Section):
    """How hosts download."""

    parallel: Annotated[int, PlainValidator(whole_number(1, 999)), NUMBER] = Downloads.parallel
    proxy: Url | None = None
    ca_file: NonEmptyText | None = None


class ProvisionEntry(Section):
    """What is set up on the hosts themselves."""

    hugepages: Annotated[int, PlainValidator(whole_number(0, 9_999_999)), NUMBER] = Field(
        default=Provision.hugepages,
        description="The fewest 2 MiB pages on a Gaudi host. A larger number is never lowered, and 0 sets no floor.",
    )
    drivers: dict[NonEmptyText, GaudiRelease] = Field(
        default={}, description="Intel's driver release, by inventory group. Without it, drivers are left alone."
    )
    repository: Url = Field(default=Provision.repository, description="Intel's apt repository, or a mirror.")
    repository_key: Url = Field(default=Provision.repository_key, description="The key that signs the repository.")


class TlsEntry(Section):
    """TLS on the balancers."""

    certificate: NonEmptyText = Field(description="A PEM file with the chain and the key.")


_TIMERS: dict[str, Any] = {timer.name: (Duration, timer.default) for timer in dataclasses.fields(Timers)}
TimersEntry = create_model("TimersEntry", __base__=Section, **_TIMERS)


class FleetFile(Section):
    """Which models run on a fleet of Gaudi 2 hosts."""

    model_config = ConfigDict(json_schema_extra={"patternProperties": {"^x-": {}}})

    name: Name
    images: dict[NonEmptyText, ImageEntry]
    services: dict[Name, ServiceEntry]
    recipe_paths: tuple[NonEmptyText, ...] = Field(
        default=(), description="More folders of recipes, such as a cookbook checkout's `recipes`."
    )
    endpoint: EndpointEntry | None = None
    keys: dict[KeyName, KeyEntry] = Field(
        default={}, description="API keys by name. With one or more, every service needs a key."
    )
    registry_login: LoginEntry | None = None
    weights: WeightsEntry = WeightsEntry.model_construct()
    downloads: DownloadsEntry = DownloadsEntry.model_construct()
    provision: ProvisionEntry = ProvisionEntry.model_construct()
    tls: TlsEntry | None = None
    allow_from: tuple[Address, ...] | None = Field(
        default=None, description="Besides the balancers, who may reach engine and gate ports."
    )
    state_hosts: tuple[NonEmptyText, ...] = Field(
        default=(), description="The hosts that keep the lock and the ledger. By default, the balancers."
    )
    timers: TimersEntry = Field(default_factory=TimersEntry)

    @model_validator(mode="before")
    @classmethod
    def _without_extension_keys(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in data.items() if not key.startswith("x-")}
