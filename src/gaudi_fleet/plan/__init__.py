"""Decisions: `planner.plan(fleet, observed)` returns data, and nothing here touches a host."""
