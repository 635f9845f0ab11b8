"""Results that release 0.1.0 stored must open for ever. The files in format1/ are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from stored_runs import contents

import pdesolve as ps

FIXTURES = Path(__file__).with_name("format1")
HARMONIC, START = ps.Langevin("x^2/2"), ps.Gaussian(1, 0.5)
CALLS = {
    "kinetic": lambda path: ps.solve(
        HARMONIC, ps.Gaussian(2, 0.25, velocity_cov=0.5), [1, 2], observables={"square": "x^2"}, path=path
    ),
    "overdamped-function": lambda path: ps.solve(
        ps.Overdamped(lambda x: x**2 / 2, preconditioner="covariance"), ps.Gaussian(2, 4), 1, path=path
    ),
    "hydrodynamic": lambda path: ps.solve(
        ps.Hydrodynamic(ps.Langevin("x^2/2", friction=0)), START, [1, 2], tol=1e-2, path=path
    ),
}


def test_the_kinetic_run_opens_whole():
    solution = ps.load(FIXTURES / "kinetic")
    exact = ps.exact(solution.model, solution.start, solution.times)
    assert solution.mean[1] == pytest.approx([0.30114873, -0.83855926], abs=1e-4)
    assert ps.distance(solution.at(2), exact.at(2)) < 3e-4
    assert solution.relative_entropy == pytest.approx(exact.relative_entropy, abs=1e-3)
    assert solution.observables["square"] == pytest.approx(exact.expect("x^2"), abs=1e-3)


def test_the_run_of_a_function_opens_whole():
    solution = ps.load(FIXTURES / "overdamped-function")
    assert solution.at(1).mean == pytest.approx([0.38810285], abs=1e-3)
    assert solution.preconditioner[0, 0, 0] ** 2 == pytest.approx(1.11296787, abs=1e-3)


@pytest.mark.parametrize("name, tol", [("hydrodynamic", 1e-2), ("exact-flow", 1e-9)])
def test_the_flows_open_whole(name, tol):
    """Each particle is at x cos t, so that all meet at t = π/2."""
    solution = ps.load(FIXTURES / name)
    assert solution.at(1).mean == pytest.approx([np.cos(1)], abs=tol)
    assert solution.at(1).velocity_at([[0.7]]) == pytest.approx(-0.7 * np.tan(1), abs=tol)
    assert solution.crossing_time == (pytest.approx(np.pi / 2, rel=1e-2) if name == "hydrodynamic" else None)


def test_the_particles_open_with_the_array_that_they_began_as():
    particles, began = ps.load(FIXTURES / "particles"), np.linspace(-1, 1, 300)
    np.testing.assert_array_equal(particles.at(0).position, [began[:, None]] * 2)
    assert particles.problem.parts[0].law.cov == pytest.approx(began.var())


def test_the_studies_open_whole():
    assert ps.load(FIXTURES / "convergence").order == pytest.approx(3, abs=0.4)
    assert ps.load(FIXTURES / "particle-limit").fluctuation_rate == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize("name", CALLS)
def test_the_call_that_made_a_run_still_knows_it(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    before = contents(folder)
    np.testing.assert_array_equal(CALLS[name](folder).mean, ps.load(FIXTURES / name).mean)
    assert contents(folder) == before
    max(folder.glob("frame-*")).unlink()
    assert CALLS[name](folder).mean == pytest.approx(ps.load(FIXTURES / name).mean, abs=1e-2)
