"""Implements the `gaudi-fleet` command line. The `commands` package has a module for each subcommand."""
