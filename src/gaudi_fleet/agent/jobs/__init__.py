"""Long operations, which run as transient systemd units and outlive the controller."""
