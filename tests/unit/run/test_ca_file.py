"""Tests that only the certificates in the fleet file's `downloads.ca_file` are sent to the hosts."""

import pytest

from gaudi_fleet.errors import InputError
from gaudi_fleet.run.secrets import Secrets
from support.provision_fleet import fleet_with
from support.spec_project import in_project, write  # noqa: F401


@pytest.mark.parametrize("before", [b"\xef\xbb\xbf", "# Főtanúsítvány\n".encode(), b"# Soci\xe9t\xe9\n"])
def test_only_the_certificates_of_a_ca_file_reach_the_hosts(before):
    block = "-----BEGIN CERTIFICATE-----\nAb+/\nCd==\n-----END CERTIFICATE-----\n"
    write("ca.pem", (before + block.encode()) * 2)
    fleet = fleet_with("downloads: {ca_file: ca.pem}")
    assert Secrets(fleet).ca == block * 2
    write("ca.pem", before)
    with pytest.raises(InputError, match="has no PEM certificate"):
        _ = Secrets(fleet).ca
