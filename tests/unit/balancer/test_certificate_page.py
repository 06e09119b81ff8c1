"""Tests that real HAProxy serves the metric with its TLS certificate's expiry, on which a Prometheus alert relies."""

import http.client
import time

import pytest

from support.balancer import finish
from support.clients import self_signed

from .conftest import services


def test_the_exporter_s_port_says_when_the_deployed_certificate_expires(deploy, tmp_path):
    (certificate := tmp_path / "llm.pem").write_text(self_signed("127.0.0.1"))
    door = deploy({"services": services(), "tls": {"certificate": str(certificate)}})
    connection = http.client.HTTPConnection("127.0.0.1", door._exporter_port, timeout=30)
    connection.request("GET", "/metrics/certificate")
    name, expiry = finish(connection).body.decode().splitlines()[-1].split()
    assert name == "gaudi_certificate_expiry_timestamp_seconds"
    assert int(expiry) == pytest.approx(time.time() + 90 * 86400, abs=600)
