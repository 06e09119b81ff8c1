"""Holds the steps of a deploy, in one module for each role that deploy.py calls."""
