#!/usr/bin/env python3
"""Applies our patches to the installed vllm and vllm_gaudi before `vllm serve`. See --help, or docs/fixes.md."""

import gc
import sys

if __name__ == "__main__":
    # This folder is mounted read-only, and its hash is part of a release's id, so leave no bytecode in it.
    sys.dont_write_bytecode = True
    # Nearly all the work is building syntax trees that live until the end.
    gc.disable()

    from driver.cli import main

    sys.exit(main())
