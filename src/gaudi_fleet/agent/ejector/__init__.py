"""The ejector, a daemon beside each HAProxy, takes a replica out of traffic when it alone fails clients' requests."""
