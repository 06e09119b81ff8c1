"""Stand-in Gaudi 2 cards: their sysfs, `hl-smi` and the `habana` container runtime. On hosts: `standin_cards`."""
