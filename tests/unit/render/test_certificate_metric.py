"""Tests the Prometheus metric that says when a load balancer's TLS certificate expires."""

from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gaudi_fleet.render.observability import certificate_metrics
from gaudi_fleet.report.prometheus import targets
from support.ops_fleet import fleet_of, observe
from support.spec_project import in_project  # noqa: F401

KEY, NAME = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=llm.example.com")


def certificate(last_second):
    start, end = (datetime.fromtimestamp(second, timezone.utc) for second in (0, last_second))
    return (
        x509.CertificateBuilder(NAME, NAME, KEY.public_key(), 1, start, end).sign(KEY, None).public_bytes(Encoding.PEM)
    )


def samples(pem):
    return [line for line in certificate_metrics(pem).content.splitlines() if not line.startswith("#")]


def test_the_page_has_the_first_expiry_in_the_chain():
    key = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    pem = (key + certificate(1_900_000_000) + certificate(1_800_000_000)).decode()
    assert (
        samples(pem) == samples(pem.replace("\n", "\r\n")) == ["gaudi_certificate_expiry_timestamp_seconds 1800000000"]
    )
    assert samples("no certificate") == []


def test_only_a_fleet_with_tls_has_the_page_scraped():
    def pages(fleet):
        return [path for each in targets(fleet, observe()) if (path := each["labels"].get("__metrics_path__"))]

    assert pages(fleet_of()) == []
    assert pages(replace(fleet_of(), certificate=Path("llm.pem"))) == ["/metrics/certificate"]
