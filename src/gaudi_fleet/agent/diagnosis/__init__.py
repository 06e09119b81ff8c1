"""Finds the cause of a failure in the text of a log. Nothing here does I/O."""
