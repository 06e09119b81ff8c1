"""`gaudi-fleet qualify`: the checks to run first on real cards, and a report of them to attach to a bug report."""
