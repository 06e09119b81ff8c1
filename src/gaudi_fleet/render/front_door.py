"""Renders the Lua modules and tables with which HAProxy checks API keys and routes requests by model name.

The "front door" is that routing, which `endpoint` or `keys` in the fleet file turns on. This module also renders the
"reader", a second HAProxy that finds the model in bodies too large for the main one's buffer.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import PRIVATE, File
from gaudi_fleet.render import quoting
from gaudi_fleet.render.templates import render, verbatim
from gaudi_fleet.spec.model import Fleet, Service

# Only these routes are forwarded. The others keep state on one replica, or let a client change the engine.
ROUTES = (
    "/v1/models",
    "/v1/chat/completions",
    "/v1/chat/completions/batch",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/embeddings",
    "/v2/embed",
    "/rerank",
    "/v1/rerank",
    "/v2/rerank",
    "/score",
    "/v1/score",
    "/classify",
    "/pooling",
    "/v1/audio/transcriptions",
    "/v1/audio/translations",
    "/cohere/v2/chat",
    "/tokenize",
    "/detokenize",
)
OWN_PORT_ROUTES = ("/version",)  # These name no model, so the endpoint could not choose a service.
LARGEST_BODY = 32 << 20  # on the endpoint, in bytes
MODULES = ("access", "entrance", "forms", "models", "replicas", "replies", "router")  # in templates/haproxy/lua/

# HAProxy's json_query gives up at 20 brackets and on escapes, so this matches the raw text. It steps over strings and
# over whole arrays and objects, so it finds only the `model` of the outermost object.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_NESTED = rf'(?(DEFINE)([\[{{](?:[^"\[\]{{}}]++|{_STRING}|(?2))*+[\]}}]))'
_OTHER_FIELDS = rf'(?:[^"\[\]{{}}]++|(?!"model"\s*+:){_STRING}|(?2))*+'
MODEL_MAP = rf'(?s)\A[\s\xEF\xBB\xBF]*+\{{{_OTHER_FIELDS}"model"\s*+:\s*+"((?:[^"\\]++|\\.)*+)"{_NESTED} \1' + "\n"


def files(fleet: Fleet) -> list[File]:
    """Return the files that the balancer loads, apart from those that are made from secrets."""
    texts = {f"{name}.lua": verbatim(f"haproxy/lua/{name}.lua") for name in MODULES}
    texts["rules.lua"] = _module("What each port serves.", _rules(fleet))
    texts |= {"model.map": MODEL_MAP} if fleet.front_door else {}
    return [File(str(paths.CONFIG / name), text) for name, text in texts.items()]


def reader_files(fleet: Fleet, silence: float) -> list[File]:
    """Return the configuration and unit of the reader. They name no key, port or replica, so deploys leave it alone."""
    if not fleet.front_door:
        return []
    return [
        File(str(paths.READER_CONFIG), render("haproxy/reader.cfg", silence=silence, largest_body=LARGEST_BODY)),
        File(str(paths.UNITS / paths.READER_UNIT), render("reader.service")),
    ]


def key_files(fleet: Fleet, api_keys: Mapping[str, Sequence[str]], named: Mapping[str, str]) -> list[File]:
    """Return the files with the keys' hashes, which are all that a balancer gets of a key."""
    texts = {
        _key_file(service): "".join(f"{sha256(key).upper()}\n" for key in keys) for service, keys in api_keys.items()
    }
    if named:
        table = {digest.upper(): _key(fleet, name) for name, digest in named.items()}
        texts[str(paths.CONFIG / "keys.lua")] = _module("The named keys, by their SHA-256.", table)
    return [File(path, text, PRIVATE) for path, text in texts.items()]


def as_clients_see_it(fleet: Fleet) -> list[str]:
    """Describe a fleet's ports, queues and model names.

    Balancers store a hash of this, so a feature that is not in use adds no line, and leaves the hash as it is.
    """
    lines = sorted(f"{name}:{service.port}" for name, service in fleet.services.items())
    queues = {name: each.max_queued for name, each in fleet.services.items() if each.max_queued is not None}
    lines += [quoting.lua(queues)] if queues else []
    lines += [quoting.lua([fleet.endpoint.port, fleet.endpoint.cors])] if fleet.endpoint else []
    return [*lines, quoting.lua(fleet.models)] if fleet.front_door else lines


def sha256(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def origins(fleet: Fleet, service: Service | None) -> tuple[str, ...] | None:
    """Return the origins whose pages may call a port, or None where the engine's own rules decide.

    A preflight has no key, so on a port that needs one the balancer must answer it. Like vLLM, it then allows all.
    """
    if fleet.endpoint and (fleet.endpoint.cors or service is None):
        return fleet.endpoint.cors
    return ("*",) if service and fleet.needs_key(service) else None


def _key_file(service: str) -> str:
    return str(paths.CONFIG / f"{service}.keys")


def _key(fleet: Fleet, name: str) -> dict[str, object]:
    key = fleet.keys[name]
    return {
        "name": name,
        "services": dict.fromkeys(filter(key.may_use, fleet.services), True),
        "requests_per_minute": key.requests_per_minute,
        "concurrent": key.concurrent,
    }


def _rules(fleet: Fleet) -> dict[str, object]:
    models = fleet.models
    return {
        "front_door": fleet.front_door,
        "named_keys": bool(fleet.keys),
        "largest_body": LARGEST_BODY,
        "held_file": str(paths.BALANCER_HELD),
        "ports": {port: _port(fleet, service, models) for port, service in fleet.ports.items()},
        "services": {name: _service(fleet, service) for name, service in fleet.services.items()},
    }


def _port(fleet: Fleet, service: Service | None, models: Mapping[str, tuple[str, ...]]) -> dict[str, object]:
    """Return the Lua rules of the endpoint, or of a service's own port, where each name it can have routes to it."""
    if service:
        names = [*service.launch.served_names, *(name for name in models if service.name in models[name])]
        models = dict.fromkeys(names, (service.name,))
    allowed = origins(fleet, service)
    return {
        "is_endpoint": service is None,
        "services": [service.name] if service else sorted(fleet.services),
        "routes": dict.fromkeys(ROUTES + OWN_PORT_ROUTES if service else ROUTES, True),
        "origins": None if allowed is None else dict.fromkeys(allowed, True),
        "names": list(models),  # A Lua table does not keep the order of its keys.
        "models": models,
    }


def _service(fleet: Fleet, service: Service) -> dict[str, object]:
    return {
        "needs_key": fleet.needs_key(service),
        "key_file": _key_file(service.name) if service.api_keys else None,
        "context": service.probes.subject.context,
        "room": None if service.max_queued is None else service.max_running_requests + service.max_queued,
    }


def _module(summary: str, table: Mapping[str, object]) -> str:
    return f"-- Written by gaudi-fleet. {summary}\n\nreturn {quoting.lua(table)}\n"
