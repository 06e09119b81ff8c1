"""Decides what a run will do, from the fleet file and the facts gathered from the hosts. Nothing here touches a host.

`proposal.propose` is the entry point. It combines `provision`, which decides on packages and drivers, with `planner`,
which decides which replicas to add, replace and remove. `schedule` then says which of those steps may start when.
"""
