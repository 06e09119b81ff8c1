"""Renders a load balancer's monitoring files: the access log's systemd units, and the certificate expiry metric."""

from __future__ import annotations

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import PRIVATE, File
from gaudi_fleet.render.templates import render
from gaudi_fleet.spec.model import Fleet

EXPIRY = "gaudi_certificate_expiry_timestamp_seconds"


def access_log_units(fleet: Fleet) -> list[File]:
    units = {paths.ACCESS_LOG_SOCKET: "access-log.socket", paths.ACCESS_LOG_UNIT: "access-log.service"}
    return [File(str(paths.UNITS / unit), render(template)) for unit, template in units.items() if fleet.front_door]


def certificate_metrics(pem: str) -> File:
    """Return the page that tells Prometheus when the chain's first certificate expires. HAProxy's exporter does not."""
    from cryptography import x509

    page = f"# HELP {EXPIRY} When the first certificate of the chain expires.\n# TYPE {EXPIRY} gauge\n"
    try:
        end = min(each.not_valid_after_utc for each in x509.load_pem_x509_certificates(pem.encode()))
        page += f"{EXPIRY} {end.timestamp():.0f}\n"
    except ValueError:
        pass  # Whether the file is of any use is for HAProxy to say.
    return File(str(paths.CONFIG / "tls.metrics"), page, PRIVATE)
