"""The gate, a daemon beside each engine that probes it and tells the balancers whether to send it traffic."""
