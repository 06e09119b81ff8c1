"""Reads the inventory, and talks to its hosts over SSH."""
