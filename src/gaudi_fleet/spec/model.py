"""Defines the data classes that hold a fleet's configuration, once its YAML file and model recipes are checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gaudi_fleet.agent.model.probes import Suite
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.errors import Problem

COOKBOOK = "/opt/gaudi-cookbook"  # $COOKBOOK, inside the container


@dataclass(frozen=True)
class Secret:
    """The source of a secret, never its value. Exactly one field is set."""

    env: str | None = None
    file: Path | None = None
    command: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Variable:
    """A `$NAME` in a recipe's argument. The container's shell expands it, after `setup`, which may set it."""

    name: str


Word = tuple[str | Variable, ...]  # One command-line argument, as literal text and variables.


def expand(word: Word, env: Mapping[str, str]) -> str:
    """Expand the variables that are known before the container runs. The others stay as `$NAME`."""
    known = {"COOKBOOK": COOKBOOK, **env}
    return "".join(part if isinstance(part, str) else known.get(part.name, f"${part.name}") for part in word)


@dataclass(frozen=True)
class Image:
    label: str
    ref: str  # with its digest
    version: str  # of vllm-gaudi, as vX.Y.Z
    allow_gaudi_sw: tuple[str, ...] = ()
    allow_version: tuple[str, ...] = ()  # versions that the image may report in place of `version`
    allow_port: tuple[str, ...] = ()  # the cookbook's model ports that the image is assumed to contain


@dataclass(frozen=True)
class Verified:
    """The software versions on which a recipe was verified."""

    version: str | None = None  # of vllm-gaudi, as vX.Y.Z
    commit: str | None = None  # of vllm-gaudi, abbreviated
    gaudi_sw: str | None = None


@dataclass(frozen=True)
class Launch:
    """Everything that an engine's container runs: a recipe with a service's overrides, for one image version."""

    model: str  # the id that clients ask for
    source: Word | None  # a folder to load in place of the hub's weights
    cards: int
    env: Mapping[str, str]
    setup: tuple[str, ...]  # shell
    args: tuple[Word, ...]  # after the model; never host, port, served names or shutdown timeout
    served_names: tuple[str, ...]  # the model's id first
    mounts: tuple[str, ...]  # HOST:CONTAINER[:ro]
    profile: str | None
    fixes: tuple[str, ...]  # all the patches that will run, in order, including the BOS tokenizer fix
    driver_args: tuple[str, ...]  # for fixes/apply_all.py; empty when it is not to run
    bos_tokenizer: Word | None  # the folder to which the BOS tokenizer fix writes, if it runs
    files: Mapping[str, bytes] = field(repr=False)  # the pack's and the recipe's files, by path below $COOKBOOK
    removed_env: frozenset[str] = frozenset()  # the variables that the service sets to null, which get no default
    versioned_fixes: tuple[str, ...] = ()  # the pack's fixes that some versions of the image need, and others do not
    adapters: tuple[str, ...] = ()  # the names of the LoRA adapters that the engine loads at its start
    front_door: bool = False  # whether the fleet has an `endpoint` or `keys`
    port: str | None = None  # the cookbook's port that the image must hold; not a TCP port
    port_files: tuple[str, ...] = ()  # the paths below $COOKBOOK that only that image provides
    prepared: str | None = None  # the container's folder in which hosts must have weights that we do not download
    graph_cache: str | None = None  # the setting that replaces a recipe's PT_HPU_RECIPE_CACHE_CONFIG
    kept_caches: Mapping[str, str] = field(default_factory=dict)  # folders that outlive the container, by variable
    engine_urls: tuple[str, ...] = ()  # the variables that are set to the engine's own URL


@dataclass(frozen=True)
class PinnedReference:
    """The file of baseline logprobs that `probes.drift.reference` names."""

    path: Path  # on the controller
    digest: str


@dataclass(frozen=True)
class Canary:
    """A service's canary settings: how a new release serves real traffic on one replica before the others get it."""

    bake: float = 600  # seconds for which it is compared with the old replicas; 0 for no comparison
    share: float | None = None  # its percentage of the conversations; None for an equal part
    pauses: bool = False  # `promote: manual`


@dataclass(frozen=True)
class Service:
    name: str
    where: str  # file and line, for messages
    recipe: str
    verified: Verified
    image: Image
    launch: Launch
    probes: Suite
    replicas: int
    port: int | None  # None if clients reach it only through the endpoint
    hosts: str | tuple[str, ...] | None = None  # an inventory group, or names
    revision: str = "main"
    routing: Literal["prefix", "least-busy"] = "prefix"
    api_keys: tuple[Secret, ...] = ()
    max_unavailable: int = 1  # a percentage is already worked out: rounded down, and at least 1
    allow_downtime: bool = False
    start_timeout: float = 2 * 3600
    drain_timeout: float = 30 * 60
    extra_files: tuple[str, ...] = ()  # patterns of files to download besides those that vLLM loads
    reference: PinnedReference | None = None
    max_queued: int | None = None  # how many requests may wait for each replica; None means any number
    standby: int = 0  # how many hosts with no replica have its image and weights
    stall_restart: float | None = None  # replaces the fleet's timer, if the recipe allows a longer engine step
    canary: Canary | None = None

    @property
    def routes_by_prefix(self) -> bool:
        """Whether balancers keep a conversation on one replica, which helps only where the engine caches prefixes."""
        subject = self.probes.subject
        return self.routing == "prefix" and subject.prefix_caching and subject.generates

    @property
    def max_running_requests(self) -> int:
        """How many requests a replica runs at once, before it queues them. The fallback is vLLM's default."""
        return self.probes.subject.max_seqs or 256


@dataclass(frozen=True)
class Endpoint:
    """The port on which balancers serve every model."""

    port: int
    cors: tuple[str, ...] = ()  # the origins of the pages that may call it, or "*"
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # services, in order of preference


@dataclass(frozen=True)
class Key:
    """A named API key. Exactly one of `secret` and `sha256` is set."""

    secret: Secret | None = None
    sha256: str | None = None  # in lower case
    services: tuple[str, ...] | None = None  # None means every service
    requests_per_minute: int | None = None
    concurrent: int | None = None

    def may_use(self, service: str) -> bool:
        return self.services is None or service in self.services


@dataclass(frozen=True)
class RegistryLogin:
    user: str
    password: Secret


@dataclass(frozen=True)
class Weights:
    path: str = "/var/lib/gaudi-fleet/models"
    shared: bool = False
    endpoint: str = "https://huggingface.co"
    token: Secret | None = None


@dataclass(frozen=True)
class Downloads:
    parallel: int = 8
    proxy: str | None = None
    ca_file: Path | None = None  # on the controller


@dataclass(frozen=True)
class Provision:
    hugepages: int = 16384  # 4 GiB for each of eight cards
    drivers: Mapping[str, str] = field(default_factory=dict)  # releases, by inventory group
    repository: str = "https://vault.habana.ai/artifactory/debian"
    repository_key: str = "https://vault.habana.ai/artifactory/api/gpg/key/public"


@dataclass(frozen=True)
class Fleet:
    name: str
    path: Path
    images: Mapping[str, Image]
    services: Mapping[str, Service]
    registry_login: RegistryLogin | None = None
    weights: Weights = field(default_factory=Weights)
    downloads: Downloads = field(default_factory=Downloads)
    provision: Provision = field(default_factory=Provision)
    certificate: Path | None = None  # tls.certificate, on the controller
    allow_from: tuple[str, ...] | None = None
    state_hosts: tuple[str, ...] = ()
    timers: Timers = field(default_factory=Timers)
    notes: tuple[str, ...] = ()  # warnings that do not stop a command
    missing_files: tuple[Problem, ...] = ()  # these stop only the commands that need the files
    endpoint: Endpoint | None = None
    keys: Mapping[str, Key] = field(default_factory=dict)  # by name

    @property
    def front_door(self) -> bool:
        """Whether the fleet has an `endpoint` or `keys`. Balancers then check a request's `model`, and count usage."""
        return bool(self.endpoint or self.keys)

    @property
    def ports(self) -> dict[int, Service | None]:
        """The ports for clients on each balancer, each with its service. The endpoint's has None."""
        own = {service.port: service for _, service in sorted(self.services.items()) if service.port}
        return {self.endpoint.port: None, **own} if self.endpoint else {**own}

    @property
    def models(self) -> dict[str, tuple[str, ...]]:
        """Each name that a request's `model` may have, with the services that it stands for, in order of preference.

        An alias comes before a service's name, and that before the names that services' models have. The order
        in the fleet file plays no part, since the ledger's record of a fleet does not keep it.
        """
        found: dict[str, tuple[str, ...]] = {}
        for _, service in sorted(self.services.items()):
            for name in dict.fromkeys((*service.launch.served_names, *service.launch.adapters)):
                found[name] = (*found.get(name, ()), service.name)
        if self.front_door:
            found |= {name: (name,) for name in sorted(self.services)}
        return found | dict(sorted(self.endpoint.aliases.items())) if self.endpoint else found

    def needs_key(self, service: Service) -> bool:
        """Whether a service refuses clients that have no key. With any named key in the fleet, every service does."""
        return bool(service.api_keys or self.keys)
