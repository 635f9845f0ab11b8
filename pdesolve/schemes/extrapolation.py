"""Order 6 in time: Richardson extrapolation over a segment that is run with k, 2k and 3k Strang steps."""

import math
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np

from ..mesh.homes import Held
from ..mesh.phase import HeldTable
from ..models.arguments import Array
from .kinetic import KineticScheme

SIXTH_ORDER = np.array([1 / 24, -16 / 15, 81 / 40])
FOURTH_ORDER = np.array([0, -4 / 5, 9 / 5])
SECOND_ORDER = np.array([0, 0, 1])
DIFFERENCES = np.array([SIXTH_ORDER - SECOND_ORDER, SIXTH_ORDER - FOURTH_ORDER])
RUNS = (1, 2, 3)


class Segment:
    """One segment. Making it runs the coarsest third, which shows whether the grid will do; `finish` does the rest."""

    def __init__(self, scheme: KineticScheme, span: float, steps: int, on_steps: Callable[[int], None]) -> None:
        self.scheme, self.span, self.steps, self.on_steps = scheme, span, steps, on_steps
        held = scheme.start.home.xp.empty_like(scheme.start.held, order="C")
        self.scout = scheme.run(held, span, steps, None, on_steps, measure=True)
        self.grid = scheme.grid.moved(self.scout.travel)
        self.table = HeldTable(self.grid, held, scheme.start.home)  # the scout's, until `finish` overwrites it

    def finish(self) -> tuple[HeldTable, Array, float, float]:
        """The result, its leaks, and its L1 distances from the results of orders 2 and 4.

        Those are taken on a sample of the cells, so that three copies of the grid are enough.
        """
        home, cells, total = self.table.home, self.grid.size, self.table.held
        work = self.table.holding(home.xp.empty_like(total))
        sparsest = max(29, min(cells // 2**15, 499))
        stride = 1 if cells < 2**14 else next(s for s in count(sparsest) if math.gcd(s, cells) == 1)
        samples, leaks = [self.table.every(stride)], [self.scout.leaks]
        for multiple, old, new in zip(RUNS[1:], (SIXTH_ORDER[0], 1.0), SIXTH_ORDER[1:], strict=True):
            run = self.scheme.run(
                work.held, self.span, multiple * self.steps, self.scout.travel, self.on_steps, measure=False
            )
            samples.append(work.every(stride))
            leaks.append(run.leaks)
            home.by_pieces(partial(_combine, float(old), float(new)), total, work.held)
        differences = home.put(DIFFERENCES) @ home.xp.stack(samples)
        second, fourth = home.total(home.get(abs(differences).sum(axis=1))) * stride * self.grid.cell_volume
        return self.table.holding(total), np.array(leaks).T.dot(SIXTH_ORDER).T, second, fourth


def _combine(old: float, new: float, total: Held, run: Held) -> None:
    if old != 1:
        total *= old
    run *= new
    total += run
