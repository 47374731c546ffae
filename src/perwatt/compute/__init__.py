"""Tuned kernels."""
