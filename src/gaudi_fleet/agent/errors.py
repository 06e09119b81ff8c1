class HostError(Exception):
    """A failure that an operator can act on. Its text goes to the controller as it is."""
