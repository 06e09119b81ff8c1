"""Engine fixes. They run inside the container, and import nothing of gaudi_fleet."""
