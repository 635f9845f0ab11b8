"""What every kinetic run keeps: sign, mass, entropy, orders and its limits."""

import pickle
import tracemalloc

import numba
import numpy as np
import pytest
from references import worst_error

import pdesolve as ps
from pdesolve.mesh import memory
from pdesolve.schemes import strang

HARMONIC, WELLS = ps.Langevin("x^2/2"), ps.Langevin("(x^2 - 1)^2", preconditioner="covariance")
START = ps.Gaussian(-1, 0.09)


@pytest.mark.parametrize("start", [START, ps.Uniform(-1, 0), ps.Gaussian(0.5, 0.1, velocity_cov=0)])
def test_density_is_never_negative_and_mass_is_accounted_for(start):
    solution = ps.solve(WELLS, start, [0.2, 1, 3])
    assert min(solution.at(t).values.min() for t in solution.times) >= 0
    assert solution.mass + solution.outflow == pytest.approx(1, abs=1e-12)


def test_relative_entropy_never_rises():
    entropy = ps.solve(WELLS, START, np.linspace(0, 20, 41)).relative_entropy
    assert np.diff(entropy).max() < 1e-4
    assert entropy[-1] < entropy[0] / 50


def test_relative_entropy_of_a_gaussian():
    solution = ps.solve(HARMONIC, ps.Gaussian(2, 0.25), 1, tol=1e-6)
    mean, cov = solution.mean[0], solution.cov[0]
    expected = (np.trace(cov) + mean @ mean - 2 - np.log(np.linalg.det(cov))) / 2
    assert solution.relative_entropy[0] == pytest.approx(expected, abs=1e-5)


def test_a_long_run_stays_at_equilibrium():
    solution = ps.solve(WELLS, START, [100, 200])
    assert max(ps.distance(solution.at(t), ps.equilibrium(WELLS)) for t in solution.times) <= 3e-4


def test_outputs_are_at_exactly_the_times_asked_for():
    solution = ps.solve(HARMONIC, START, [0.1, 0.3, 1 / 3])
    assert solution.times.tolist() == [0.1, 0.3, 1 / 3]
    assert solution.at(0.1 + 0.2).time == 0.3
    assert worst_error(solution) <= 3e-4


@pytest.mark.filterwarnings("ignore::pdesolve.AccuracyWarning")
@pytest.mark.parametrize("preconditioner", [None, "covariance"])
@pytest.mark.parametrize(("order", "cells"), [(1, 400), (3, 100), (5, 80), (9, 60)])
def test_observed_order_in_space(order, cells, preconditioner):
    """The step shrinks with the cell, since a sweep by many cells makes the error of one."""
    model, start = ps.Langevin("x^2/2", preconditioner=preconditioner), ps.Gaussian(1, 0.6)

    def error(n):
        grid = ps.Grid(position=(-8, 8, n), velocity=(-8, 8, n))
        return worst_error(ps.solve(model, start, 0.5, grid=grid, dt=4 / n, order=order, tol=1e-9))

    assert np.log2(error(cells) / error(2 * cells)) == pytest.approx(order, abs=0.2 + order / 20)


@pytest.mark.filterwarnings("ignore::pdesolve.AccuracyWarning")
@pytest.mark.parametrize("preconditioner", [None, "covariance"])
def test_observed_order_in_time(preconditioner):
    model, grid = ps.Langevin("x^2/2", preconditioner=preconditioner), ps.Grid((-9, 9, 96), (-9, 9, 96))
    errors = [worst_error(ps.solve(model, ps.Gaussian(1, 0.6), 2, grid=grid, dt=dt, tol=1e-9)) for dt in (0.5, 0.25)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(6, abs=0.4)


def test_a_small_fixed_box_warns_and_shows_its_loss():
    with pytest.warns(ps.AccuracyWarning, match="loses mass along x1"):
        solution = ps.solve(HARMONIC, ps.Gaussian(0, 1), 1, grid=ps.Grid((-2, 2, 64), (-9, 9, 256)))
    assert solution.mass[0] < 0.95
    assert solution.mass + solution.outflow == pytest.approx(1, abs=1e-12)


def test_a_coarse_fixed_grid_names_the_axis():
    with pytest.warns(ps.AccuracyWarning, match="under-resolves v1"):
        ps.solve(HARMONIC, ps.Gaussian(0, 1), 1, grid=ps.Grid((-12, 12, 96), (-12, 12, 22)))


def test_what_is_kept():
    observables = {"energy": "v^2/2", "cube": lambda x: x**3}
    whole, position, moments = (
        ps.solve(WELLS, START, [1, 2], keep=keep, observables=observables)
        for keep in ("density", "position", "moments")
    )
    assert position.at(2).axes == ("x1",)
    assert position.at(2).values == pytest.approx(whole.at(2).marginal("x").values)
    assert moments.observables["energy"] == pytest.approx((whole.cov[:, 1, 1] + whole.mean[:, 1] ** 2) / 2)
    assert moments.observables["cube"] == pytest.approx(whole.expect("x^3"))
    with pytest.raises(ValueError, match="keep="):
        moments.at(2)


def test_a_solution_can_be_pickled():
    solution = ps.solve(WELLS, START, 1)
    assert pickle.loads(pickle.dumps(solution)).relative_entropy == solution.relative_entropy


def test_a_new_potential_compiles_nothing():
    ps.solve(HARMONIC, START, 1)
    before = list(strang.advance.signatures)
    ps.solve(ps.Langevin("cosh(x) + sin(y)^2 + y^2"), ps.Gaussian([0, 0], 0.5), 0.2, tol=1e-2)
    assert strang.advance.signatures == before


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
def test_threads_do_not_change_the_result():
    model, start, threads = ps.Langevin("x^2 + y^4", preconditioner="covariance"), ps.Gaussian([1, 0], 0.3), []
    for count in (1, numba.config.NUMBA_NUM_THREADS):
        numba.set_num_threads(count)
        threads.append(ps.solve(model, start, 0.5, tol=1e-2).at(0.5).values)
    assert np.array_equal(*threads)


def peak_bytes(*arguments, **options):
    ps.solve(*arguments, **options)
    tracemalloc.start()
    solution = ps.solve(*arguments, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, solution


def test_peak_memory_is_under_four_copies():
    peak, solution = peak_bytes(ps.Langevin("x^2 + y^2/2"), ps.Gaussian([1, 0], 0.5), 0.3, tol=1e-6, keep="moments")
    assert peak < 4 * 8 * solution.frames[0].grid.size


def test_memory_does_not_grow_with_the_duration():
    short, long = (peak_bytes(HARMONIC, ps.Gaussian(0.5, 1), end)[0] for end in (10, 100))
    assert long < 1.5 * short


def test_too_large_a_problem_is_refused_with_a_tolerance_that_fits(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2e9)
    with pytest.raises(ps.AccuracyError, match=r"GB of memory.*tol=0\.\d+ would fit"):
        ps.solve(ps.Langevin("(x^2 + y^2 + z^2)/2"), ps.Gaussian([0, 0, 0], 1), 1, tol=1e-7)


@pytest.mark.parametrize(
    ("model", "start", "end", "cause"),
    [
        (ps.Langevin("-x^4"), ps.Gaussian(0, 0.25), 3, "blows up"),
        (ps.Langevin("(x^2 - 1)^2", friction=0.001), ps.Gaussian(1.5, 0.01, velocity_cov=0.1), 200, "filaments"),
    ],
)
def test_a_hopeless_run_ends_with_its_cause_and_what_was_solved(model, start, end, cause):
    with pytest.raises(ps.AccuracyError, match=f"{cause}.*What would work") as failure:
        ps.solve(model, start, [0.02, end], patience=0.01)
    assert failure.value.solution.times.tolist() == [0.02]


def test_progress_is_silent_off_a_terminal_unless_asked_for(capsys):
    ps.solve(HARMONIC, START, 1)
    assert capsys.readouterr() == ("", "")
    ps.solve(HARMONIC, START, 1, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.solve(HARMONIC, START, [2, 1]), "must be increasing"),
        (lambda: ps.solve(HARMONIC, START, -1), "before the start"),
        (lambda: ps.solve(ps.Langevin("x^2 + y^2"), START, 1), "dimension"),
        (lambda: ps.solve(HARMONIC, ps.Gaussian([0] * 4, 1), 1), "use simulate"),
        (lambda: ps.solve(ps.Langevin("log(x)"), ps.Gaussian(0.5, 1), 1), "not finite"),
        (lambda: ps.solve(ps.Langevin("sqrt(x)"), ps.Gaussian(2, 0.01), 3), "not finite"),
        (lambda: ps.solve(WELLS, ps.Gaussian(0, 0), 1), "cannot move"),
        (lambda: ps.solve(HARMONIC, ps.Gaussian(0, 0), [0, 1]), "Hydrodynamic"),
        (lambda: ps.solve(ps.Langevin("x^2", friction=0), ps.Gaussian(0, 0), 1), "Hydrodynamic"),
        (lambda: ps.solve(HARMONIC, START, 1, tol=0), "tol must be positive"),
        (lambda: ps.solve(HARMONIC, START, 1, tol=1e-14), "round-off"),
        (lambda: ps.solve(HARMONIC, START, 1, order=4), "must be odd"),
        (lambda: ps.solve(HARMONIC, START, 1, keep="all"), "keep must be"),
        (lambda: ps.solve(HARMONIC, START, 1, grid=ps.Grid((-3, 3, 32))), "velocity axes"),
        (lambda: ps.solve(HARMONIC, START, 1, grid=ps.Grid((30, 40, 32), (-5, 5, 32))), "outside"),
        (lambda: ps.solve(HARMONIC, START, 1, observables={"a": "y"}), "x2"),
        (lambda: ps.exact(WELLS, START, 1), "quadratic"),
        (lambda: ps.exact(HARMONIC, ps.Uniform(0, 1), 1), "Gaussian start"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
