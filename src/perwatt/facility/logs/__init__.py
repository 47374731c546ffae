"""Job logs: SWF, sacct output, and tables."""
