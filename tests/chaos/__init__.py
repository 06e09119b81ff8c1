"""Holds the chaos test, which runs operator commands on simulated hosts (the lab) while it injects random faults.

A seed decides the commands and the faults, and a checker then judges the recorded history. See docs/chaos.md.
"""
