"""The inventory, and talking to its hosts."""
