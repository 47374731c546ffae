"""Energy from the logs of meters that perwatt did not read itself."""
