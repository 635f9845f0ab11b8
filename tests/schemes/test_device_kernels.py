"""The GPU's kernels against the CPU's: in Numba's simulator, or with NUMBA_ENABLE_CUDASIM=0 on a GPU."""

import math

import numpy as np
import pytest

import pdesolve as ps
from pdesolve.mesh.phase import HeldTable
from pdesolve.schemes import device_passes, sweeps
from pdesolve.schemes.kinetic import _relaxation, plan_pass
from pdesolve.schemes.lines import NO_RELAXATION
from pdesolve.solver.back_ends import choose_home

MODEL = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance")


@pytest.mark.parametrize(
    ("shape", "blocks", "order", "reach", "is_kick", "shared_floats"),
    [
        ((21,), 11, 7, 3, False, 6000),
        ((18,), 13, 63, 2, True, 6000),
        ((13,), 9, 1, 90, True, 6000),  # most lines leave the box
        ((17,), 9, 5, 2, True, 100),  # too long for shared memory
        ((7, 5), 10, 3, 1, False, 6000),
        ((6, 9), 7, 9, 2, True, 6000),
        ((4, 9, 4), 3, 3, 1, True, 100),
    ],
)
def test_a_pass_moves_the_cells_and_counts_the_leaks_as_the_cpu_does(
    shape, blocks, order, reach, is_kick, shared_floats, monkeypatch
):
    monkeypatch.setattr(device_passes, "SHARED_FLOATS", shared_floats)
    rng, cells, floor = np.random.default_rng(blocks), math.prod(shape), 0.01
    bump = np.exp(-sum((np.indices(shape).reshape(len(shape), -1) / np.array(shape)[:, None] - 0.4) ** 2) * 60)
    before = rng.normal(1, 1, (blocks, cells)) * bump
    assert 0.3 < (np.abs(before) < floor).mean() < 0.9  # so the two must also leave the same cells in place
    before, shifts = before if is_kick else before.T.copy(), rng.uniform(-reach, reach, (len(shape), blocks))
    matrix = _relaxation(ps.Grid([(-3, 3, n) for n in shape]).axes, 0.8, 0.6, 1e-4) if is_kick else NO_RELAXATION
    cpu, gpu = (plan_pass(shape, blocks, 0 if is_kick else blocks, np.zeros((0, cells)), order, 1, 1e-4) for _ in "ab")

    expected, home = before.copy(), choose_home(MODEL, "cuda", None)
    sweeps.move(expected.reshape(-1), cpu, matrix, shifts, floor, 1)
    passes = device_passes.DevicePasses(HeldTable(ps.Grid(), home.put(before.copy()), home))
    passes._move(gpu, matrix, shifts, floor, *((cells, 1) if is_kick else (1, blocks)))
    assert np.abs(expected - before).max() > 0.1
    np.testing.assert_allclose(home.get(passes.f), expected, rtol=0, atol=1e-13)
    np.testing.assert_allclose(gpu.leaks.sum(axis=0), cpu.leaks.sum(axis=0), rtol=0, atol=1e-12)


def test_a_whole_solve_on_a_moving_grid_gives_the_result_of_the_cpu():
    problem = ps.Langevin("x^2/2", preconditioner="covariance"), ps.Gaussian(1, 0.5), [0.2, 0.4]
    cpu, gpu = (ps.solve(*problem, tol=0.03, order=15, device=device) for device in ("cpu", "cuda"))
    assert cpu.at(0.2).grid.widths[0] != cpu.at(0.4).grid.widths[0]
    for name in ("mean", "cov", "outflow", "error_estimate"):
        np.testing.assert_allclose(getattr(gpu, name), getattr(cpu, name), rtol=0, atol=1e-10)
    np.testing.assert_allclose(gpu.at(0.4).values, cpu.at(0.4).values, rtol=0, atol=1e-10)
