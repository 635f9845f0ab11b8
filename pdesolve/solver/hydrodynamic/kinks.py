"""Whether trajectories cross at once, as they do where streams meet at a jump, or where gas rests on a kink of U.

Cells of any one size take some time to fold there. So each cell is halved again and again, towards the place where it
would fold the fastest. That rate settles where the fields are smooth, and grows without bound at such a place.
"""

import itertools

import numpy as np

from ...mesh.table import Table
from ...models.arguments import Array
from ...models.potential import Potential
from ...models.problem import Problem
from ...models.starts import AT_REST, Part

HALVINGS = 12  # a smooth bend that is narrower than the last cell counts as a kink, and more would meet round-off
SETTLED, UNBOUNDED = 1.01, 1.5  # the growth of a squared rate over two halvings
SINGLE, DOUBLE = 1e-5, 1e-13  # bounds on relative round-off: a user's function may work in either precision


def folds_at_once(problem: Problem, part: Part, centres: Array, widths: Array, bounds: Array) -> bool:
    """In or beside one of the cells of `part` with these (d, n) `centres`, and within its (d, 2) `bounds`."""
    offsets = np.array(list(itertools.product((0, -1, 1), repeat=problem.dim))).T[..., None]
    with np.errstate(all="ignore"):
        earlier = rates = _folding(problem, part, centres, widths, bounds)
        for _ in range(HALVINGS):
            widths = widths / 2
            trials = np.clip(centres[:, None] + offsets * widths[:, None, None], *bounds.T[..., None, None])
            found = _folding(problem, part, trials, widths, bounds)
            best, cells = found[0].argmax(axis=0), np.arange(centres.shape[1])
            found, centres = found[:, best, cells], trials[:, best, cells]
            is_unbounded, kept = found[0] > UNBOUNDED * earlier[0], found[1] > SETTLED * earlier[1]
            if not kept.any():
                return False
            centres, rates, earlier = centres[:, kept], found[:, kept], rates[:, kept]
    return bool((is_unbounded & kept).any())


def _folding(problem: Problem, part: Part, centres: Array, widths: Array, bounds: Array) -> Array:
    """The square of the rate at which each cell would fold, and what it would be if the cell did not move."""
    d, potential, velocity = problem.dim, problem.model.potential, part.velocity or AT_REST
    L = problem.model.preconditioner(problem.mean[:d], problem.cov[:d, :d])
    x = centres.reshape(d, -1)
    speeds, noise, rates = L @ velocity(*x), _noise(potential, x), np.zeros((2, x.shape[1]))
    for a, width in enumerate(widths):
        ends = x[:, None] + np.multiply.outer(np.eye(d)[a], [-width / 2, width / 2])[..., None]
        low, high = potential.gradient(*ends, scale=100 * widths).swapaxes(0, 1)
        rise = high - low
        stiffness = L[a] @ L[a] * np.fmax(rise[a] - SINGLE * np.abs(low[a]) - noise / width, 0) / width
        # Gas that passes through a kink is only kicked by it, and the less the faster it goes.
        passing = np.abs((speeds * rise).sum(axis=0)) / (np.linalg.norm(rise, axis=0) * width)
        rate = np.array([np.fmax(stiffness**2 / (stiffness + passing**2), 0), stiffness])
        if not isinstance(part.law, Table):  # whose velocity has small jumps between its cells
            change = L[a] @ np.diff(velocity(*np.clip(ends, *bounds.T[..., None, None])), axis=1)[:, 0]
            rate += (np.fmin(change + SINGLE * np.abs(speeds[a]), 0) / width) ** 2
        rates = np.fmax(rates, np.where(np.isfinite(rate), rate, 0))
    return rates.reshape(2, *centres.shape[1:])


def _noise(potential: Potential, x: Array) -> Array | float:
    """The round-off in U that a numerical gradient would take for a slope."""
    if potential.given_gradient is not None or potential.field.expression is not None:
        return 0.0
    values = np.nan_to_num(potential(*x), posinf=0, neginf=0)
    return (SINGLE if (values == values.astype(np.float32)).all() else DOUBLE) * np.abs(values).max()
