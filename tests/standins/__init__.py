"""Stand-ins for hardware, and ways to drive the meter and the command against them."""
