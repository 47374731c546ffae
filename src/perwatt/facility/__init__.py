"""A machine room: its job logs, its scheduler, and the power that they draw."""
