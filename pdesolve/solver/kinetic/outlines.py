"""A start reduced to what decides its grid."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ...models.arguments import Array
from ...models.laws import Normal, conditional_deviations, tensor_rule
from ...models.problem import Problem
from ...models.starts import Part
from ..forecast import OUTWARD, Flow
from ..planner import hull


@dataclass(frozen=True)
class Outline:
    """A box of half-sides `reach` about `centre`, blurred by N(0, blur), with features as fine as N(0, grain).

    The arrays may have a leading axis of steps.
    """

    centre: Array
    reach: Array
    blur: Array
    grain: Array

    def bounds(self, tail: float) -> Array:
        extent = self.reach - ndtri(tail) * np.sqrt(np.abs(self.blur.diagonal(axis1=-2, axis2=-1)))
        return self.centre[..., None] + OUTWARD * extent[..., None]

    @property
    def detail(self) -> Array:
        return conditional_deviations(self.grain)

    def carried(self, flow: Flow) -> "Outline":
        centre, reach = flow.maps @ self.centre + flow.offsets, np.abs(flow.maps) @ self.reach
        return Outline(centre, reach, flow.carry(self.blur), flow.carry(self.grain))


def outline(part: Part, tail: float) -> Outline:
    law, d = part.law, part.dim
    if isinstance(law, Normal):
        shape = Outline(law.mean, 0 * law.mean, law.cov, law.cov)
    else:
        box = law.support(tail)
        shape = Outline(box.mean(axis=1), np.diff(box)[:, 0] / 2, 0 * law.cov, np.diag(law.detail**2))
    if part.velocity is None:
        return shape
    centre, reach, slope = part.velocity.constant(d), np.zeros(d), np.zeros((d, d))
    if centre is None:
        lines = [np.linspace(low, high, int(2 ** (12 / d))) for low, high in law.support(tail)]
        u = part.bulk_velocity(tensor_rule(lines, lines)[0])
        centre, reach = (u.max(axis=0) + u.min(axis=0)) / 2, np.ptp(u, axis=0) / 2
        for j, line in enumerate(lines):  # the steepest slope of each component
            rises = np.diff(u.reshape(*map(len, lines), d), axis=j).reshape(-1, d)
            slope[:, j] = rises[np.abs(rises).argmax(axis=0), range(d)] / ((line[1] - line[0]) or 1.0)
    lift, blur = np.vstack([np.eye(d), slope]), np.zeros((2 * d, 2 * d))
    blur[d:, d:] = part.velocity_cov
    grain = lift @ shape.grain @ lift.T + blur
    blur[:d, :d] = shape.blur
    return Outline(np.append(shape.centre, centre), np.append(shape.reach, reach), blur, grain)


def outline_start(problem: Problem, tail: float) -> tuple[Array, Array]:
    """The start's bounds, and its finest feature on each axis."""
    outlines = [outline(part, tail) for part in problem.parts]
    return hull([o.bounds(tail) for o in outlines]), np.min([o.detail for o in outlines], axis=0)
