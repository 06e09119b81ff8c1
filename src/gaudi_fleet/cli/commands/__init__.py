"""One module for each subcommand, with a click command called `command`."""
