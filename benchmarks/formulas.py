"""The stencils of the comparison. Every contender is given these same functions."""

from itertools import product


def five_point(u, k):
    return u[0, 0] + k * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u[0, 0])


def seven_point(u, k):
    around = u[1, 0, 0] + u[-1, 0, 0] + u[0, 1, 0] + u[0, -1, 0] + u[0, 0, 1] + u[0, 0, -1]
    return u[0, 0, 0] + k * (around - 6 * u[0, 0, 0])


def twenty_seven_point(u, k):
    """Diffusion with the isotropic Laplacian: one weight each for faces, edges and corners."""
    shells = [0, 0, 0, 0]
    for offset in product((-1, 0, 1), repeat=3):
        shells[sum(map(abs, offset))] += u[offset]
    centre, faces, edges, corners = shells
    return centre + k * (14 / 30 * faces + 3 / 30 * edges + 1 / 30 * corners - 128 / 30 * centre)


EIGHTH_ORDER = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)


def wave(u, previous, c):
    """Acoustic waves, eighth order in space. `c` is the squared Courant number at each point."""
    laplacian = 3 * EIGHTH_ORDER[0] * u[0, 0, 0]
    for r in range(1, 5):
        ring = u[r, 0, 0] + u[-r, 0, 0] + u[0, r, 0] + u[0, -r, 0] + u[0, 0, r] + u[0, 0, -r]
        laplacian += EIGHTH_ORDER[r] * ring
    return 2 * u[0, 0, 0] - previous[0, 0, 0] + c[0, 0, 0] * laplacian, u[0, 0, 0]


def variable_diffusion(u, kz, ky, kx):
    """Diffusion with a conductivity on each face of each cell."""
    here = u[0, 0, 0]
    return (
        here
        + kz[0, 0, 0] * (u[1, 0, 0] - here)
        + kz[-1, 0, 0] * (u[-1, 0, 0] - here)
        + ky[0, 0, 0] * (u[0, 1, 0] - here)
        + ky[0, -1, 0] * (u[0, -1, 0] - here)
        + kx[0, 0, 0] * (u[0, 0, 1] - here)
        + kx[0, 0, -1] * (u[0, 0, -1] - here)
    )
