"""The program behind apply_all.py. Standard library only, Python 3.10 and later."""


class DriverError(Exception):
    """Something that the operator can put right. Exit status 2."""
