"""`gaudi-fleet bench`: `sweep` decides what `agent.load` sends; `figures`, `findings` and `compare` are pure."""
