"""The overdamped problem O1 to an L1 error of 1e-4: pdesolve against fplanck."""

import numpy as np
from fplanck.solver import FokkerPlanck
from scipy.constants import Boltzmann
from side_by_side import O1, Run, best_time, compare, l1_error, use_one_thread

AXES = (-3.3, 4.2, 286), (-5.6, 4.1, 266)  # (low, high, cells)


def run_fplanck(axes=AXES) -> Run:
    """fplanck's box is centred on 0, so the problem is shifted. It takes no step but a matrix exponential."""
    low, high, cells = np.transpose(axes)
    middle, width = (low + high) / 2, (high - low) / cells

    def potential(x, y):
        x, y = x + middle[0], y + middle[1]
        return x * x + 0.8 * x * y + y * y / 2

    extent = (cells - 0.5) * width  # it rounds the number of cells up
    solver = FokkerPlanck(temperature=1 / Boltzmann, drag=1, extent=extent, resolution=width, potential=potential)
    centres = [axis + shift for axis, shift in zip(solver.axes, middle, strict=True)]
    start = O1.exact(0, centres)
    seconds, values = best_time(lambda: solver.propagate(lambda x, y: start, O1.time, normalize=False))
    return Run("fplanck", seconds, l1_error(values, O1.exact(O1.time, centres), centres))


if __name__ == "__main__":
    use_one_thread()
    compare("O1", O1, 1e-4, run_fplanck())
