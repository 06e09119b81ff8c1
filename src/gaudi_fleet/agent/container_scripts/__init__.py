"""Code that an image's own Python runs. No file here can import the agent or another of them."""
