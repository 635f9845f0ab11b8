"""What the solution will need from a grid over the next few steps: its extent, and its finest feature."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..models.arguments import Array
from ..models.dynamics import Langevin
from ..models.laws import conditional_deviations

OUTWARD = np.array([-1.0, 1.0])  # of the low and the high face
GROWTH_MARGIN = 1.3  # on the speed of a bound: empty cells against segments that have to be run again
MOST_WASTE = 2.2  # cells of one grid for a whole segment, over those needed at a typical moment of it
FEW_FEATURES = 1500  # below this many finest features in the box, a new segment costs more than waste does


class LinearForce(NamedTuple):
    """∇U ≈ slope + hessian · x."""

    slope: Array
    hessian: Array


class Flow(NamedTuple):
    """By step: the state z goes to maps · z + offsets + N(0, noises)."""

    maps: Array
    offsets: Array
    noises: Array

    def carry(self, cov: Array) -> Array:
        return self.maps @ cov @ self.maps.swapaxes(1, 2) + self.noises


@np.errstate(all="ignore")
def linear_flow(model: Langevin, force: LinearForce, mean: Array, cov: Array, dt: float, steps: int) -> Flow:
    """The splitting's own steps under a linear force, from step 0 on, for a law with these moments."""
    n, d = len(mean), len(mean) // 2
    decay, impulse, deviation = model.relaxation(dt)
    flow = Flow(np.tile(np.eye(n), (steps + 1, 1, 1)), np.zeros((steps + 1, n)), np.zeros((steps + 1, n, n)))
    drift, kick = np.eye(n), np.diag(np.repeat([1.0, decay], d))

    def fly(A: Array, b: Array, C: Array) -> Array:
        spread = A @ cov @ A.T + C
        if model.preconditioner.interacting and not np.abs(spread).max() < 1e40:
            raise OverflowError
        drift[:d, d:], L = model.preconditioner.drift(A @ mean + b, spread, dt / 2)
        return L

    for j in range(steps):
        A, b, C = flow.maps[j], flow.offsets[j], flow.noises[j]
        try:
            L = fly(A, b, C)
            kick[d:, :d] = -impulse * L.T @ force.hessian
            first, push = kick @ drift, -impulse * L.T @ force.slope
            A, b, C = first @ A, first @ b, first @ C @ first.T
            b[d:] += push
            C[range(d, n), range(d, n)] += deviation**2
            fly(A, b, C)
        except OverflowError:  # steps too long for an ensemble's growing L: the forecast stands still from here
            for rows in flow:
                rows[j + 1 :] = rows[j]
            break
        flow.maps[j + 1], flow.offsets[j + 1], flow.noises[j + 1] = drift @ A, drift @ b, drift @ C @ drift.T
    return flow


@dataclass(frozen=True)
class Forecast:
    """Arrays by step of `dt`, from now on."""

    dt: float
    bounds: Array  # (steps, axes, 2), less the travel
    travel: Array  # of the mean
    details: Array  # the deviation of a Gaussian that is as hard to resolve
    shape: Array | None = None  # for a linear force: the details over those of a Gaussian of the same covariance

    def until(self, span: float, values: Array) -> Array:
        """The rows of `values` up to `span`, the last of them interpolated."""
        whole = min(int(span / self.dt), len(values) - 2)
        last = values[whole] + min(span / self.dt - whole, 1) * (values[whole + 1] - values[whole])
        return np.concatenate([values[: whole + 1], [last]])

    @np.errstate(all="ignore")  # a detail may be 0
    def longest_span(self) -> float:
        """Beyond this, one grid for the whole segment would be wasteful."""
        low, high = np.minimum.accumulate(self.bounds[..., 0]), np.maximum.accumulate(self.bounds[..., 1])
        shared = ((high - low) / np.minimum.accumulate(self.details)).prod(axis=1)
        needed = np.log(np.diff(self.bounds)[..., 0] / self.details).sum(axis=1)
        typical = np.exp(needed.cumsum() / np.arange(1, len(needed) + 1))
        fine = shared <= np.maximum(MOST_WASTE * typical, FEW_FEATURES)
        return self.dt * (len(fine) - 1 if fine.all() else max(int(fine.argmin()) - 1, 0.5))


def from_flow(flow: Flow, dt: float, mean: Array, cov: Array, bounds: Array, shape: Array, tail: float) -> Forecast:
    """The forecast for a law whose bounds and details change as those of a Gaussian would."""
    covs = flow.carry(cov)
    reach = -ndtri(tail) * np.sqrt(np.abs(covs.diagonal(axis1=1, axis2=2)))
    bounds = bounds + OUTWARD * np.maximum(reach - reach[0], -0.45 * np.diff(bounds)[:, 0])[..., None]
    return Forecast(dt, bounds, flow.maps @ mean + flow.offsets - mean, shape * conditional_deviations(covs), shape)


def from_trend(
    dt: float, steps: int, bounds: Array, growth: Array, drift: Array, detail: Array, rate: Array
) -> Forecast:
    """The forecast for bounds that go on moving outward at `growth`, and details that go on shrinking at `rate`."""
    times = dt * np.arange(steps + 1)[:, None]
    speed = OUTWARD * np.where(growth > 0, GROWTH_MARGIN * growth, np.maximum(growth, -np.abs(drift)[:, None]))
    return Forecast(
        dt, bounds + times[..., None] * speed, times * drift, detail * np.exp(-np.clip(rate * times, 0, 0.7))
    )


def fit_force(points: Array, weights: Array, gradient: Array) -> tuple[LinearForce, float]:
    """The least-squares linear force at (n, d) points, and the share of the force's variance that it misses."""
    weights = weights / weights.sum()
    offsets, average = points - (mean := weights @ points), weights @ gradient
    spread = np.sqrt(weights @ offsets**2)
    white, varying = offsets / spread, gradient - average
    fit = np.linalg.solve((white.T * weights) @ white, (white.T * weights) @ varying)
    missed = (weights @ (varying - white @ fit) ** 2 / (weights @ varying**2 + 1e-20 * average**2 + 1e-300)).max()
    return LinearForce(average - fit.T / spread @ mean, fit.T / spread), float(missed)
