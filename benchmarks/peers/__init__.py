"""Adapters for the peers, which come with the `peers` extra."""
