"""One run against a fleet: its state, and the actions that a deploy's steps and the commands share."""
