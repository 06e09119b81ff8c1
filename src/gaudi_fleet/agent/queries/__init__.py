"""The calls that read a host and change nothing."""
