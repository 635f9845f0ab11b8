import numpy as np
import pytest

import pdesolve as ps
from pdesolve.solver.overdamped import march

RIDGE = "(x^2 - 1.98*x*y + y^2)/0.04"


@pytest.fixture
def shears(monkeypatch):
    """Those that the runs go on to use."""
    used, sheared = [], march.sheared
    monkeypatch.setattr(march, "sheared", lambda potential, shear: used.append(shear) or sheared(potential, shear))
    return used


@pytest.mark.parametrize(
    ("potential", "preconditioner", "tol"),
    [
        (RIDGE, None, 1e-2),
        (RIDGE, "covariance", 1e-6),
        (RIDGE, lambda mean, cov: np.linalg.cholesky(cov), 1e-4),
        ("x^2/2 + 2*(y - 8*x)^2", [[0.3, 0.1], [0, 1]], 1e-4),
        ("x^2/2 + 10*(y - x)^2 + 5*(z + y)^2", "covariance", 1e-2),
    ],
)
def test_promise_holds_along_an_oblique_ridge(potential, preconditioner, tol, shears):
    model, dim = ps.Overdamped(potential, preconditioner=preconditioner), 2 + ("z" in potential)
    start, times = ps.Gaussian(np.eye(dim)[0], 0.3), [0.3, 3]
    solution, exact = ps.solve(model, start, times, tol=tol), ps.exact(model, start, times)
    assert np.count_nonzero(shears[-1]) > dim
    for time in times:
        assert ps.distance(solution.at(time), exact.at(time)) < tol
        assert solution.at(time).values.min() >= 0
    np.testing.assert_allclose(solution.mass, 1, rtol=1e-13)


def test_a_sheared_run_that_is_not_gaussian_is_the_plain_one(shears, monkeypatch):
    request = ps.Overdamped("(x^2 - 1)^2 + 8*(y - x)^2", preconditioner="covariance"), ps.Gaussian([1, 0.5], 0.2), 2
    along = ps.solve(*request, tol=1e-3).at(2)
    assert np.count_nonzero(shears[-1]) > 2
    monkeypatch.setattr(march, "better_shear", lambda *_: None)
    assert ps.distance(along, ps.solve(*request, tol=1e-3).at(2)) < 1e-3


def test_a_checkpoint_holds_the_shear(monkeypatch):
    request, step = (ps.Overdamped(RIDGE, preconditioner="covariance"), ps.Gaussian([1, 0], 0.3), 1), march.March.step
    expected = ps.solve(*request, tol=1e-2).at(1).values

    def restored_step(old, *arguments):
        new = march.March(old.problem, old.settings, old.tol, old.limits)
        new.restore(old.checkpoint())
        vars(old).update(vars(new))
        step(old, *arguments)

    monkeypatch.setattr(march.March, "step", restored_step)
    np.testing.assert_array_equal(ps.solve(*request, tol=1e-2).at(1).values, expected)


def test_a_metastable_run_in_three_dimensions_is_that_of_its_slow_axis():
    wells, options = "(x^2 - 1)^2 + 0.05*x", {"temperature": 0.12}
    line = ps.solve(ps.Overdamped(wells, **options), ps.Gaussian(1, 0.02), 2000).at(2000)
    space = ps.solve(ps.Overdamped(wells + " + 2*y^2 + z^2", **options), ps.Gaussian([1, 0, 0], 0.02), 2000, tol=1e-2)
    assert 0.5 < line.probability(x=(0, np.inf)) < 0.8
    assert ps.distance(space.at(2000).marginal("x1"), line) < 1e-2
