"""Plans, status and monitoring files, as text for people and as JSON for programs."""
