"""Carries out commands on the hosts. `state.Run` holds one command's state, and the other modules are its actions.

The steps of a deploy and the `gaudi-fleet` commands share these actions.
"""
