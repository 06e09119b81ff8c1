"""Reads and changes this machine, with a module for each program or resource."""
