import numpy as np
import pytest

import pdesolve as ps
from pdesolve.mesh.grid import Axis
from pdesolve.schemes import multigrid as cycles
from pdesolve.schemes.overdamped import OverdampedOperator
from pdesolve.schemes.stepping import factorise, multigrid


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dt", [0.1, 1e6])
@pytest.mark.parametrize("stiffness", [1, 1e4])
def test_cycles_converge_to_the_factorised_solution(dt, stiffness, transposed, monkeypatch):
    monkeypatch.setattr(cycles, "COARSEST", 600)
    axes, wells = [Axis(-1.8, 1.8, 41), Axis(-1.5, 1.5, 11), Axis(-2, 2, 12)], ps.Potential("(x^2 - 1)^2 + y^2 + z^2/2")
    operator = OverdampedOperator(wells, 0.2, axes, np.diag([1, stiffness, 1]), 2)
    matrix, values = (
        operator.matrix(),
        np.random.default_rng(0).random(operator.size) * (np.arange(operator.size) < 2000),
    )
    rough, matrix = multigrid(operator.shape, matrix, dt, transposed), matrix.T if transposed else matrix
    guess, exact = np.zeros(operator.size), factorise(matrix, dt)(values)
    for _ in range(30):
        guess += 0.7 * rough(values - guess + dt / 4 * (matrix @ guess))
    assert np.abs(guess - exact).sum() < 1e-3 * np.abs(exact).sum()
