import numpy as np
import pytest
from scipy.integrate import quad

import pdesolve as ps

ELLIPTIC = (
    "(x^2 + y^2)/200 + ((0.25*y + exp(-x)*0.09375 - 27.5)^2 + (0.75*y + exp(-x)*0.09375 - 79.7)^2)/0.02"  # fmt: skip
)


def test_a_narrow_far_posterior_is_found():
    posterior = ps.equilibrium(ps.Overdamped(ELLIPTIC))
    assert posterior.mean == pytest.approx([-2.7138485, 104.3457578], abs=2e-7)
    assert posterior.cov[np.triu_indices(2)] == pytest.approx([0.01291082, 0.02882409, 0.08078118], abs=2e-8)


@pytest.mark.parametrize(
    ("potential", "mean", "cov"),
    [
        ("(x - 1e4)^2/2e-4", [1e4], [[1e-4]]),
        ("x^2/2e-14", [0], [[1e-14]]),
        ("(x + 3e6)^2/2e10", [-3e6], [[1e10]]),
        ("x^2/2e-6 + (y - 500)^2/2e4", [0, 500], [[1e-6, 0], [0, 1e4]]),
        ("(x - y)^2/0.02 + (x + y - 60)^2/8", [30, 30], [[1.0025, 0.9975], [0.9975, 1.0025]]),
        ("(x - 1)^2/2 + 10*(y - x^2)^2", [1, 2], [[1, 2], [2, 6.05]]),
        ("x^2/2 + (y - 7)^2/8 + 50*(z + x)^2", [0, 7, 0], [[1, 0, -1], [0, 4, 0], [-1, 0, 1.01]]),
    ],
)
def test_moments_at_any_place_and_scale(potential, mean, cov):
    found = ps.equilibrium(ps.Overdamped(potential))
    unit = np.sqrt(np.diag(cov))
    assert np.abs((found.mean - mean) / unit).max() < 1e-4
    assert np.abs((found.cov - cov) / np.outer(unit, unit)).max() < 1e-3


def test_velocities_are_maxwellian():
    found = ps.equilibrium(ps.Langevin("x^2/2", temperature=0.3))
    assert found.axes == ("x1", "v1")
    assert found.cov == pytest.approx(0.3 * np.eye(2), abs=1e-9)
    assert found.expect("v^4") == pytest.approx(3 * 0.3**2)


def test_metastable_wells_share_the_mass():
    found = ps.equilibrium(ps.Langevin("(x^2 - 1)^2 + 0.05*x", temperature=0.05))
    assert found.probability(x=(0, np.inf)) == pytest.approx(0.121292, abs=1e-6)


def test_a_distant_second_well_is_found():
    def wells(x):
        return -np.logaddexp(-(x**2) / 2, -((x - 300) ** 2) / 2 - 1)

    assert ps.equilibrium(ps.Overdamped(wells)).probability(x=(150, np.inf)) == pytest.approx(1 / (1 + np.e))


@pytest.mark.parametrize(
    ("potential", "weight"),
    [
        ("abs(x)", lambda x: np.exp(-abs(x))),
        ("3*log(1 + x^2)", lambda x: (1 + x * x) ** -3),
        ("log(1 + x^2)", lambda x: 1 / (1 + x * x)),
    ],
)
def test_kinks_and_heavy_tails(potential, weight):
    share = quad(weight, 0.3, 2)[0] / (2 * quad(weight, 0, np.inf)[0])
    assert ps.equilibrium(ps.Overdamped(potential)).probability(x=(0.3, 2)) == pytest.approx(share, abs=1e-4)


@pytest.mark.parametrize(
    "potential", ["0", "x", "-x^2", "x^3", "cos(x)", "exp(x)", "x^2 - x^4/100", "(x - y)^2", "y^2"]
)
def test_a_potential_that_does_not_confine_is_refused(potential):
    with pytest.raises(ValueError, match="does not confine"):
        ps.equilibrium(ps.Langevin(potential))
