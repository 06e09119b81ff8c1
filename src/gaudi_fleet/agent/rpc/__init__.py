"""How the controller calls the agent: the declared calls, the server, the lock and the job runner."""
