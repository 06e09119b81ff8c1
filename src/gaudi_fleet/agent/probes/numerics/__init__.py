"""The parts of the drift probe: its prompts, its requests, and how it judges the numbers."""
