"""The functions that kernels on every device take from the C library."""

# NumPy's name for each, and C's.
LIBRARY = {
    **{name: name for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "erf", "erfc")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: name for name in ("cbrt", "hypot", "fmod")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}
