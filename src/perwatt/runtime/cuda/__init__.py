"""NVIDIA GPUs: numba-cuda compiles the kernels, and CuPy holds the arrays and launches."""
