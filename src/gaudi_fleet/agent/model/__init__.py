"""The types that are stored on a host or sent to one. Nothing here does I/O."""
