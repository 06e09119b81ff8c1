"""Finds the cause of a failure in the log of an engine or of the kernel. Start at `cause`. Nothing here does I/O."""
