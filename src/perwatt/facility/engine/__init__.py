"""The compiled, event-driven scheduler. `driver` runs it; the rest is kernel code."""
