"""The daemon beside each HAProxy that takes a replica out of traffic when it alone fails clients' requests."""
