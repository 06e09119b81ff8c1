"""Reads and changes the local host, with a module for each program or resource (apt, Docker, ...)."""
