"""The fault search: a seeded schedule of operations and faults in a lab, and a checker. See docs/chaos.md."""
