"""Formats the last lines of a deploy: the URLs of each service, and a `curl` command that tries it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gaudi_fleet.agent.model.probes import EngineFeatures
from gaudi_fleet.agent.paths import engine_port
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.spec.model import Fleet, Secret, Service

KEY_PLACEHOLDER = "API_KEY"


@dataclass(frozen=True)
class BaseUrl:
    """One address at which a service answers."""

    address: str
    port: int
    tls_name: str | None = None  # The name that the certificate is valid for. None means plain HTTP.

    def __str__(self) -> str:
        scheme = "https" if self.tls_name else "http"
        return f"{scheme}://{_host_and_port(self.tls_name or self.address, self.port)}/v1"


def service_lines(fleet: Fleet, observed: Observed, certificate: str | None) -> Iterator[str]:
    """For each service, say how many replicas serve and at which URLs, and give a request to paste into a shell."""
    tls_names = None if certificate is None else certificate_names(certificate)
    for service in fleet.services.values():
        serving = [each for each in observed.by_service.get(service.name, []) if each.serving]
        count = serving_line(service, observed)
        port = fleet.endpoint.port if fleet.endpoint else service.port
        urls = (
            _balancer_urls(service, port, observed, tls_names) if observed.topology.balancers else _engine_urls(serving)
        )
        if not (serving and urls):
            yield count
            continue
        yield f"{count} at {', '.join(dict.fromkeys(map(str, urls)))}"
        options = _tls_options(urls[0], fleet)
        if fleet.needs_key(service) and observed.topology.balancers:  # Only balancers check keys.
            named = [each.secret for each in fleet.keys.values() if each.secret and each.may_use(service.name)]
            if (key := _key_expression([*service.api_keys, *named])) is None:
                key = f"${KEY_PLACEHOLDER}"
                yield f"  with one of its keys in {KEY_PLACEHOLDER}:"
            options.append(f'-H "Authorization: Bearer {key}"')
        # The model comes from the replica, since after a failed upgrade it may not be the one in the fleet file.
        subject = serving[0].replica.current.suite.subject
        if fleet.endpoint and fleet.models.get(subject.model) != (service.name,):
            subject = replace(subject, model=service.name)
        yield f"  {_curl(urls[0], options, subject)}"


def serving_line(service: Service, observed: Observed) -> str:
    labels = [each.replica.current.label for each in observed.by_service.get(service.name, []) if each.serving]
    images = f" ({', '.join(sorted(set(labels)))})" if labels else ""
    return f"{service.name}: {len(labels)} of {service.replicas} serving{images}"


def certificate_names(pem: str) -> list[str]:
    """Return the host names and addresses that the first certificate in a PEM file is valid for."""
    from cryptography import x509  # Imported here, so that fleets without TLS do not wait for it.

    try:
        certificate = x509.load_pem_x509_certificate(pem.encode())
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except ValueError:  # HAProxy refuses such a file too, and the deploy reports that.
        return []
    except x509.ExtensionNotFound:
        return [str(each.value) for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    return [
        *alternatives.get_values_for_type(x509.DNSName),
        *map(str, alternatives.get_values_for_type(x509.IPAddress)),
    ]


def _balancer_urls(
    service: Service, port: int | None, observed: Observed, tls_names: Sequence[str] | None
) -> list[BaseUrl]:
    """Return a URL for each balancer that answers us and listens on this port."""
    urls = []
    for host in observed.topology.balancers:
        survey, address = observed.surveys.get(host), observed.topology.client_addresses.get(host, host)
        if port and survey and survey.balancer and port in survey.balancer.ports:
            tls_name = None if tls_names is None else _name_to_ask_for(address, tls_names, service.name)
            urls.append(BaseUrl(address, port, tls_name))
    return urls


def _engine_urls(serving: Sequence[ObservedReplica]) -> list[BaseUrl]:
    """In a fleet without balancers, clients go straight to the engines."""
    return [BaseUrl(each.address, engine_port(each.replica.slot)) for each in serving]


def _name_to_ask_for(address: str, tls_names: Sequence[str], service: str) -> str:
    """Choose a name that the certificate is valid for: the balancer's own if possible, and a wildcard's last of all."""
    known = [name.lower() for name in tls_names]
    if not known or address.lower() in known or f"*.{address.lower().partition('.')[2]}" in known:
        return address
    return min(known, key=lambda name: "*" in name).replace("*", service)


def _tls_options(url: BaseUrl, fleet: Fleet) -> list[str]:
    """Make curl trust the fleet's certificate, which may be private, and reach the balancer without help from DNS."""
    if url.tls_name is None:
        return []
    options = [shlex.join(["--cacert", str(fleet.certificate)])]
    if url.tls_name != url.address:
        options.append(shlex.join(["--connect-to", f"::{_host_and_port(url.address, url.port)}"]))
    return options


def _key_expression(keys: Sequence[Secret]) -> str | None:
    """Return shell code that expands to one of the keys. A key's command is never shown: it may contain a secret."""
    variables = [f"${key.env}" for key in keys if key.env]
    # With `cat`, the carriage return or the byte order mark of a file that was saved on Windows would spoil the key.
    files = [f"$(LC_ALL=C tr -cd '[:print:]' < {shlex.quote(str(key.file))})" for key in keys if key.file]
    return next(iter(variables + files), None)


def _curl(url: BaseUrl, options: Sequence[str], subject: EngineFeatures) -> str:
    request: dict[str, object]
    if subject.embedding:
        route, request = "embeddings", {"input": "Hello"}
    elif subject.scoring:
        route, request = "rerank", {"query": "Hello", "documents": ["Goodbye", "Hi"]}
    else:
        route, request = "chat/completions", {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 64}
    body = json.dumps({"model": subject.model, **request})
    payload = shlex.join(["-H", "Content-Type: application/json", "-d", body])
    return " ".join(["curl", shlex.quote(f"{url}/{route}"), *options, payload])


def _host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
