"""The stencil compiler: the formula for one point in, tiled and vectorised machine code out."""

from perwatt.compute.stencil.api import Stencil, sequence, stencil
from perwatt.compute.stencil.tiling import Tiling
from perwatt.compute.stencil.trace import StencilError
from perwatt.compute.stencil.values import index, max, min, sum, where

__all__ = [
    "Stencil",
    "StencilError",
    "Tiling",
    "index",
    "max",
    "min",
    "sequence",
    "stencil",
    "sum",
    "where",
]
