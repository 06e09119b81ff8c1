"""The `gaudi-fleet` command: a file for each subcommand."""
