"""Tests that a host's generated nftables rules name only IP addresses, and cover every port that a replica can use."""

from gaudi_fleet.render.firewall import table


def test_the_rules_hold_addresses_only_and_cover_every_port_of_every_slot():
    rules = table({"a.example.com": ("10.0.0.1", "fe80::1%eth0"), "b": ("10.0.0.0/8", "10.0.0.1")}).files[0].content
    accepted = [line.split()[2] for line in rules.splitlines() if "saddr" in line]
    assert accepted == ["10.0.0.0/8", "10.0.0.1/32", "fe80::1/128"]
    assert "{ 20000-20039, 21000-21039, 22000-29999 }" in rules
