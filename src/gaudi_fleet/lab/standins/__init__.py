"""Stand-ins for what the lab cannot have: cards, model hub and engine. They are copied into its hosts and images."""
