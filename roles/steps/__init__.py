"""The steps of a deploy, in a module for each line of deploy.py."""
