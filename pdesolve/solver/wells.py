"""Where exp(−U/θ) has its mass, at whatever place and scale, found by a swarm of walkers.

The walkers begin at all distances from the origin. Each first descends alone, with a step that adapts. Then they also
step by each other's differences, which suit narrow and curved valleys, and spread over the low ground.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..models.arguments import Array
from ..models.axes import position_axes
from ..models.dynamics import Dynamics

FURTHEST = 1e10  # low ground beyond this is taken to go on for ever
WALKERS = 768  # more would find wells with narrower basins
ROUND = 24  # moves between checks that the low ground has stopped changing
ALONE, MOST_ROUNDS = 2, 80


def energies(model: Dynamics, coordinates: Sequence[Array]) -> Array:
    """U/θ, and +∞ where that is undefined."""
    with np.errstate(over="ignore"):
        values = model.potential(*coordinates) / model.temperature
    return np.where(np.isnan(values), np.inf, values)


def not_confining(model: Dynamics, dim: int, axis: int) -> ValueError:
    return ValueError(
        f"there is no equilibrium: the potential {model.potential} does not confine along {position_axes(dim)[axis]}, "
        "so exp(−U/θ) has infinite mass. It must rise fast enough in every direction"
    )


@lru_cache(maxsize=8)
def _low_ground(model: Dynamics, dim: int, depth: float) -> tuple[Array, float]:
    rng = np.random.default_rng(0)
    steps = np.geomspace(1e-6, 10 * FURTHEST, WALKERS) * 10 ** rng.uniform(-1, 0, (dim, WALKERS))
    at = steps * rng.standard_normal((dim, WALKERS))
    heights, steps = energies(model, tuple(at)), steps / 5
    seen, seen_heights, box, lowest = at, heights, np.zeros((dim, 2)), np.inf
    for turn in range(MOST_ROUNDS):
        trail, trail_heights = [seen], [seen_heights]
        for move in range(ROUND):
            together = turn >= ALONE and move % 3 > 0
            roams = (np.arange(WALKERS) % 2 == 1) & (turn >= ALONE)  # the others go on down to the bottom
            if together:
                low = np.flatnonzero(heights <= heights.min() + depth)
                best = np.argsort(heights)[(WALKERS * rng.random((3, WALKERS)) ** 3).astype(int)]
                guides = np.where(roams, rng.choice(low, (3, WALKERS)), best)
                base = at if move % 3 == 1 else at[:, guides[2]]
                tried = base + (at[:, guides[0]] - at[:, guides[1]]) * rng.uniform(0, 1.5, WALKERS)
            else:
                tried = at + steps * rng.standard_normal(at.shape)
            found = energies(model, tuple(tried := np.clip(tried, -100 * FURTHEST, 100 * FURTHEST)))
            taken = (found < heights) | (roams & (found <= heights.min() + depth))
            steps = steps if together else steps * np.where(taken, 2, 0.7)
            at, heights = np.where(taken, tried, at), np.where(taken, found, heights)
            trail.append(tried)
            trail_heights.append(found)
        seen, seen_heights = np.hstack(trail), np.concatenate(trail_heights)
        previous, previous_lowest, lowest = box, lowest, float(seen_heights.min())
        if lowest == np.inf:
            raise ValueError(model.potential.not_finite(at[:, 0]))
        kept = seen_heights <= lowest + depth
        seen, seen_heights = seen[:, kept], seen_heights[kept]
        box = np.column_stack([seen.min(axis=1), seen.max(axis=1)])
        settled = (np.abs(box - previous) <= 0.05 * np.diff(box)).all() and not previous_lowest > lowest + 0.01
        if turn >= ALONE and settled:
            break
    if lowest == -np.inf or np.abs(box).max() > FURTHEST:
        raise not_confining(model, dim, int(np.abs(box).max(axis=1).argmax()))
    return box, lowest


def low_ground(model: Dynamics, dim: int, depth: float) -> tuple[Array, float]:
    """A (dim, 2) box around every place where U/θ is within `depth` of its minimum, and that minimum."""
    box, lowest = _low_ground(model, dim, depth)
    return box + np.diff(box) * [-0.02, 0.02], lowest
