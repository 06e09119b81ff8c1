"""A rehearsal fleet on one machine: real hosts in namespaces, with stand-ins for cards, hub and engine."""
