"""Order 6 in time: Richardson extrapolation over a segment that is run with k, 2k and 3k Strang steps."""

import math
from collections.abc import Callable
from itertools import count

import numpy as np

from ..mesh.table import Table
from ..models.arguments import Array
from .kinetic import KineticScheme

SIXTH_ORDER = np.array([1 / 24, -16 / 15, 81 / 40])
FOURTH_ORDER = np.array([0, -4 / 5, 9 / 5])
SECOND_ORDER = np.array([0, 0, 1])
RUNS = (1, 2, 3)


class Segment:
    """One segment. Making it runs the coarsest third, which shows whether the grid will do; `finish` does the rest."""

    def __init__(self, scheme: KineticScheme, span: float, steps: int, on_steps: Callable[[int], None]) -> None:
        self.scheme, self.span, self.steps, self.on_steps = scheme, span, steps, on_steps
        self.values = np.empty_like(scheme.start)
        self.scout = scheme.run(self.values, span, steps, None, on_steps, measure=True)
        self.grid = scheme.grid.moved(self.scout.travel)

    def finish(self) -> tuple[Table, Array, float, float]:
        """The result, its leaks, and its L1 distances from the results of orders 2 and 4.

        Those are taken on a sample of the cells, so that three copies of the grid are enough.
        """
        total, work = self.values, np.empty_like(self.values)
        sparsest = max(29, min(total.size // 2**15, 499))
        stride = 1 if total.size < 2**14 else next(s for s in count(sparsest) if math.gcd(s, total.size) == 1)
        samples, leaks = [total.reshape(-1)[::stride].copy()], [self.scout.leaks]
        total *= SIXTH_ORDER[0]
        for multiple, weight in zip(RUNS[1:], SIXTH_ORDER[1:], strict=True):
            run = self.scheme.run(
                work, self.span, multiple * self.steps, self.scout.travel, self.on_steps, measure=False
            )
            samples.append(work.reshape(-1)[::stride].copy())
            leaks.append(run.leaks)
            work *= weight
            total += work
        differences = np.array([SIXTH_ORDER - SECOND_ORDER, SIXTH_ORDER - FOURTH_ORDER]) @ np.array(samples)
        second, fourth = np.abs(differences).sum(axis=1) * stride * self.grid.cell_volume
        return Table(self.grid, total), np.array(leaks).T.dot(SIXTH_ORDER).T, second, fourth
