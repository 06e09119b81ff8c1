"""Jinja2 templates for what goes on a host, and the files of a new project."""
