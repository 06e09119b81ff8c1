"""Stand-in Gaudi 2 cards: their sysfs, `hl-smi` and the `habana` container runtime.

On a host this package is installed as `standin_cards`.
"""
