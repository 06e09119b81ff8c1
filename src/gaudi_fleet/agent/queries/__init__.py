"""The read-only remote calls with which the controller (the machine that runs gaudi-fleet) gathers a host's state."""
