"""Tests that a snapshot of the fleet file keeps only a short fingerprint of an API key's hash.

The deployment record and saved plans hold such snapshots.
"""

import hashlib
import json

from gaudi_fleet.spec import snapshot
from gaudi_fleet.spec.model import Fleet
from support.provision_fleet import fleet_with
from support.spec_project import in_project  # noqa: F401

HASH = hashlib.sha256(b"a key").hexdigest()


def test_only_the_fingerprint_of_a_keys_hash_is_kept():
    taken = snapshot.take(fleet_with(f"keys: {{batch: {{sha256: {HASH}}}}}"))
    assert HASH[:9] not in json.dumps(taken)
    assert snapshot.restore(Fleet, taken).keys["batch"].sha256 == HASH[:8]
