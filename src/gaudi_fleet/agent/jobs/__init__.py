"""Holds the long operations that gaudi-fleet runs on a host.

They run as transient systemd units, so they go on if the operator's SSH session ends.
"""
