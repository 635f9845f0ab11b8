import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from scipy.integrate import quad

import pdesolve as ps
from pdesolve.mesh.table import Table
from pdesolve.models.axes import position_axes


def table(mean, variance, cells=41, reach=8.0):
    """A Gaussian with independent axes, known only by its centre values."""
    laws = [stats.norm(m, np.sqrt(variance)) for m in np.atleast_1d(mean)]
    grid = ps.Grid([(law.mean() - reach * law.std(), law.mean() + 1.03 * reach * law.std(), cells) for law in laws])
    values = np.ones(())
    for law, centres in zip(laws, grid.centres, strict=True):
        values = np.multiply.outer(values, law.pdf(centres))
    return ps.Snapshot(0, position_axes(len(laws)), Table(grid, values))


def finer_table(mean, variance):
    return table(mean, variance, 50)


FORMS = [(ps.Gaussian, ps.Gaussian), (table, ps.Gaussian), (ps.Gaussian, table), (table, finer_table)]


def shifted(shift, axes):
    """The distances between N(0, I) and its translate by this length."""
    mean_cosine = special.gamma(axes / 2) / special.gamma((axes + 1) / 2) / np.sqrt(np.pi)
    l1 = 2 * special.erf(shift / np.sqrt(8))
    return {"l1": l1, "kl": shift**2 / 2, "w1": shift * mean_cosine, "w2": shift / np.sqrt(axes)}


@pytest.mark.parametrize(("first", "second"), FORMS)
@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("shift", [1e-7, 1e-3, 1.5, 100])
def test_translation_has_its_closed_forms(first, second, axes, shift):
    a, b = first(np.zeros(axes), 1), second(shift * np.eye(axes)[0], 1)
    for metric, expected in shifted(shift, axes).items():
        if metric == "kl" and shift == 100 and second is not ps.Gaussian:
            expected = np.inf
        floor = 1e-11 if metric == "kl" else 1e-8 if metric == "w2" else 0
        assert ps.distance(a, b, metric) == pytest.approx(expected, rel=5e-3, abs=floor), metric


@pytest.mark.parametrize(("first", "second"), FORMS)
@pytest.mark.parametrize("ratio", [1.0001, 2, 300])
def test_dilation_has_its_closed_forms(first, second, ratio):
    a, b = first(0, 1), second(0, ratio**2)
    crossing = ratio * np.sqrt(2 * np.log(ratio) / (ratio**2 - 1))
    assert ps.distance(a, b) == pytest.approx(4 * (special.ndtr(crossing) - special.ndtr(crossing / ratio)), rel=1e-3)
    assert ps.distance(a, b, "kl") == pytest.approx(np.log(ratio) + (ratio**-2 - 1) / 2, rel=1e-3)
    assert ps.distance(a, b, "w1") == pytest.approx((ratio - 1) * np.sqrt(2 / np.pi), rel=1e-3)
    assert ps.distance(a, b, "w2") == pytest.approx(ratio - 1, rel=1e-3)


@pytest.mark.parametrize(("axes", "cells", "reach"), [(4, 30, 7.0), (6, 14, 5.3)])
def test_large_grids_need_little_memory(axes, cells, reach):
    a, b = table(np.zeros(axes), 1, cells, reach), ps.Gaussian(0.1 * np.eye(axes)[1], 1)
    ps.distance(table(0, 1), ps.Gaussian(0, 1))
    tracemalloc.start()
    found = {metric: ps.distance(a, b, metric) for metric in ("l1", "kl", "w2")}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == pytest.approx({metric: shifted(0.1, axes)[metric] for metric in found}, rel=0.01)
    assert peak < a.values.nbytes


def test_equilibrium_is_compared_on_the_shared_axes():
    target, start = ps.equilibrium(ps.Langevin("x^4"), tol=1e-8), ps.Gaussian(0.2, 0.3)
    normal, log_z = stats.norm(0.2, np.sqrt(0.3)), np.log(2 * special.gamma(1.25))
    l1 = quad(lambda x: abs(normal.pdf(x) - np.exp(-(x**4) - log_z)), -6, 6, limit=200)[0]
    state = ps.exact(ps.Langevin("x^2"), start, 0).at(0)
    assert ps.distance(start, target) == pytest.approx(l1, rel=1e-3)
    assert ps.distance(state, target) == pytest.approx(l1, rel=1e-3)
    assert ps.distance(state, target, "kl") == pytest.approx(normal.moment(4) + log_z - normal.entropy(), rel=1e-6)


def test_sliced_distance_of_an_equilibrium_is_that_of_its_gaussian():
    target = ps.equilibrium(ps.Langevin("2*x^2", temperature=3), tol=1e-8)
    same, other = (ps.exact(ps.Langevin("x^2"), ps.Gaussian(m, 0.75, velocity_cov=3), 0).at(0) for m in (0, 1))
    assert ps.distance(target, same, "w1") < 1e-6
    assert ps.distance(target, other, "w2") == pytest.approx(np.sqrt(0.5), rel=1e-3)


def test_a_point_has_only_wasserstein_distances():
    assert ps.distance(ps.Gaussian(3, 0), table(0, 4), "w2") == pytest.approx(np.sqrt(13), rel=1e-4)
    with pytest.raises(ValueError, match="a has no density"):
        ps.distance(ps.Gaussian(3, 0), table(0, 4))


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(-3, 3), st.floats(0.1, 10))
def test_distances_are_symmetric_and_ordered(mean, variance):
    a, b = table(0, 1), finer_table(mean, variance)
    assert ps.distance(a, b) == pytest.approx(ps.distance(b, a), abs=1e-9)
    assert ps.distance(a, b, "w1") <= ps.distance(a, b, "w2") + 1e-5
    assert ps.distance(a, b) ** 2 <= 2 * ps.distance(a, b, "kl") + 1e-9  # Pinsker's inequality


def test_bad_input_is_named():
    solution = ps.exact(ps.Langevin("x^2"), ps.Gaussian(0, 1), 1)
    with pytest.raises(ValueError, match="unknown metric"):
        ps.distance(table(0, 1), table(0, 1), "l2")
    with pytest.raises(TypeError, match=r"solution.at\(t\)"):
        ps.distance(solution, table(0, 1))
    with pytest.raises(ValueError, match="share"):
        ps.distance(solution.at(1).marginal("v"), table(0, 1))


def test_kl_from_an_overdamped_equilibrium_reaches_beyond_its_box():
    target = ps.equilibrium(ps.Overdamped("x^2/2"))
    assert ps.distance(ps.Gaussian(30, 1), target, "kl") == pytest.approx(450, rel=1e-6)
