"""Formats plans, results, status and monitoring files, as text for people and as JSON for programs. It does no I/O."""
