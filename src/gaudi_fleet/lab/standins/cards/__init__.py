"""Fakes Gaudi 2 cards on simulated test hosts: their sysfs files, `hl-smi` and the `habana` container runtime.

On a host this package is installed as `standin_cards`.
"""
