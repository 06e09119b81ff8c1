"""Scripts that an image's own Python runs, with `-c`. They cannot import the agent or each other."""
