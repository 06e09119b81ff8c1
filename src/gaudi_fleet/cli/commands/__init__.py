"""Holds one module for each subcommand of `gaudi-fleet`. Each defines a click command called `command`."""
