"""Remote calls over SSH to the agent, gaudi-fleet's program on each host: decorators, server, lock and job runner."""
