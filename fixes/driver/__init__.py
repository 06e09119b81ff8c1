"""Implements apply_all.py, which patches the installed vllm and vllm_gaudi packages.

It uses only the standard library, and runs on Python 3.10 and later.
"""


class DriverError(Exception):
    """Reports a problem that the operator can correct. apply_all.py prints it and exits with status 2."""
