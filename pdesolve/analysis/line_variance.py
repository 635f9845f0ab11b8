"""The asymptotic variance of overdamped dynamics on a line, where Poisson's equation is solved by one integral:

    σ² = 2/(θL²) ∫ Φ²/π dx,        Φ(x) = ∫_{−∞}^x (f − E f) π.

Unlike polynomials, this loses nothing at a kink or a jump, and reaches far into a heavy tail.
"""

import itertools

import numpy as np
from numpy.polynomial import legendre

from ..errors import AccuracyError
from ..mesh.polynomials import find_breaks
from ..models.arguments import Array
from ..models.dynamics import Dynamics
from ..models.fields import Field
from ..solver.landscape import FIRST_DEPTH, Landscape
from ..solver.wells import energies

NODES, WEIGHTS = legendre.leggauss(8)
# From values at the nodes to the integral of their polynomial, from the left end to each node.
PARTIAL = legendre.legval(NODES, legendre.legint(np.linalg.inv(legendre.legvander(NODES, 7)), lbnd=-1)).T
FIRST_PANELS = 512
HIGHEST = 600.0  # U/θ beyond which π is 0 in double precision
FURTHEST = 1e12  # times the width of the bulk


def line_variance(model: Dynamics, field: Field, tol: float) -> float:
    rule = Landscape(model, 1, field).rule(FIRST_DEPTH, [1024])
    (ends,), (nodes,) = rule.box, rule.nodes
    low, middle, high = nodes[np.searchsorted(np.cumsum(rule.weights), [0.25, 0.5, 0.75])]
    scale = max(high - low, np.diff(nodes).max())

    def position(s: Array) -> Array:
        return middle + scale * np.sinh(s)

    def heights(s: Array) -> Array:
        return energies(model, [position(s)])

    bulk = np.arcsinh((ends - middle) / scale)
    lowest = energies(model, [nodes]).min()
    breaks = find_breaks(lambda s: np.exp((lowest - heights(s)) / 8), *bulk)
    breaks += find_breaks(lambda s: field(("x1",), [position(s)]), *bulk)
    # Out to where π vanishes. Stopping a little short shows whether the tails have been exhausted.
    reach = []
    for end, sign in zip(bulk, (-1, 1), strict=True):
        beyond = end + sign * np.linspace(0, np.log(FURTHEST), 4096)
        reach.append(beyond[np.append(heights(beyond[1:]) > lowest + HIGHEST, True).argmax()])

    def variance(panels: int, span: Array) -> tuple[float, float]:
        faces = np.union1d(np.linspace([bulk[0], span[0]], [bulk[1], span[1]], panels), breaks)
        halves = np.diff(faces)[:, None] / 2
        s = faces[:-1, None] + halves * (NODES + 1)
        density, values = np.exp(lowest - heights(s)), field(("x1",), [position(s)])
        if density[~np.isfinite(values)].sum() > 1e-10 * density.sum():
            raise ValueError(f"observable {field} is not finite where the equilibrium has mass")
        with np.errstate(over="ignore", invalid="ignore"):
            lengths = halves * scale * np.cosh(s)
            return _integral(model, position(s), lengths, density, np.where(np.isfinite(values), values, 0))

    counts = [FIRST_PANELS * 4**i for i in range(5)]
    results = ((count, *variance(count, np.array(reach))) for count in counts)
    for (_, rough, _), (count, value, size) in itertools.pairwise(results):
        if abs(value - rough) <= tol * size / 10:
            if abs(variance(count, bulk / 4 + 0.75 * np.array(reach))[0] - value) <= tol * size:
                return value
            break
    raise AccuracyError(
        f"the asymptotic variance of {field} does not settle as the quadrature is refined and taken further into the "
        "tails. It may be infinite: try a bounded observable"
    )


def _integral(model: Dynamics, x: Array, lengths: Array, density: Array, f: Array) -> tuple[float, float]:
    """σ², and what its error is relative to, from values by (panel, node)."""
    density = density / np.sum(density * lengths * WEIGHTS)
    masses = density * lengths * WEIGHTS
    mean = np.sum(masses * x)
    spread = np.sum(masses * (x - mean) ** 2)
    mobility = model.temperature * model.preconditioner(np.array([mean]), np.array([[spread]])).item() ** 2
    source = (f - np.sum(masses * f)) * density * lengths

    def gathered(terms: Array) -> Array:
        return np.append(0, np.cumsum(terms @ WEIGHTS)[:-1])[:, None] + terms @ PARTIAL.T

    # Φ is summed from the nearer end, so that it keeps its digits where it is small.
    flux = np.where(gathered(density * lengths) < 0.5, gathered(source), gathered(source[::-1, ::-1])[::-1, ::-1])
    value = 2 / mobility * np.sum(flux / np.where(density > 0, density, np.inf) * flux * lengths * WEIGHTS)
    return float(value), float(max(value, 1e-18 * np.sum(masses * f**2) * spread / mobility))
