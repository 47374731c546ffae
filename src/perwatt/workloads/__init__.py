"""Verified problems."""
