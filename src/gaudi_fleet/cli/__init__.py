"""The `gaudi-fleet` command line. `commands` has a module for each subcommand."""
