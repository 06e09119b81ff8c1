"""What the lab cannot have for real. These packages are copied into its hosts and images, and run there."""
