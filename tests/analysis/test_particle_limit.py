import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pdesolve as ps
from pdesolve.results.rates import fit_power_law

EKS = ps.Overdamped("x^2/2", preconditioner="covariance")
KINETIC = ps.Langevin("x^2/2", preconditioner="covariance")
START = ps.Gaussian(0, 1)
SIZES = np.array([5, 10, 20, 40])


@cache
def study(model, correction=False):
    return ps.particle_limit(model, START, 4, sizes=SIZES, replicas=[2000] * 4, correction=correction, seed=0)


@pytest.mark.parametrize("model", [EKS, KINETIC], ids=["overdamped", "kinetic"])
def test_an_ensemble_has_the_rates_of_theory(model):
    found = study(model)
    for (low, high), theory, width in [(found.fluctuation_interval, -0.5, 0.35), (found.bias_interval, -1, 1.5)]:
        assert low < theory < high < low + width
    assert found.step_interval[0] > 0 and found.step_interval[1] > 2
    assert isinstance(found.bias_rate, float) and isinstance(found.fluctuation_rate, float)


def test_a_small_kalman_ensemble_is_too_narrow_by_two_over_n():
    found = study(EKS)
    assert found.limit == pytest.approx(1) and found.bias[1] == pytest.approx(-0.2, abs=0.03)
    assert (np.abs(found.bias + 2 / SIZES) < 3.5 * found.bias_noise).all()


def test_the_correction_leaves_no_bias():
    found = study(EKS, True)
    assert not found.bias_is_seen and found.fits["bias"].bound < 0.4
    assert found.bias_interval == (-np.inf, np.inf) and "below" in str(found)


@pytest.mark.parametrize("replicas", [2, 10])
def test_too_few_replicas_are_said_to_be(replicas):
    found = ps.particle_limit(KINETIC, START, 1, sizes=[200, 800], replicas=replicas, steps=[], seed=0)
    assert not found.bias_is_seen and "too few" in str(found)


def test_independent_particles_fluctuate_as_the_solved_law_says():
    model, start = ps.Langevin("(x^2 - 1)^2"), ps.Gaussian(-1, 0.09)
    found = ps.particle_limit(model, start, 1, sizes=[4, 64], replicas=2000, observable=lambda x, v: v, seed=0)
    deviation = np.sqrt(ps.solve(model, start, 1).cov[0, 1, 1])
    np.testing.assert_allclose(found.fluctuation, deviation / np.sqrt([4, 64]), rtol=0.06)
    assert not found.bias_is_seen


def test_a_long_step_is_blamed_for_its_bias():
    found = ps.particle_limit(KINETIC, START, 4, sizes=[32, 128], replicas=2000, dt=0.7, seed=0)
    assert "step's own bias" in str(found) and "step's own bias" not in str(study(KINETIC))


def test_the_seed_fixes_the_numbers():
    a, b, c = (ps.particle_limit(KINETIC, START, 0.5, sizes=[8, 16], replicas=30, steps=[], seed=s) for s in (3, 3, 4))
    assert a.to_dict() == b.to_dict() and a.bias[0] != c.bias[0]


@pytest.mark.parametrize("correction", [False, True])
def test_a_study_is_saved_drawn_and_read_back(correction, tmp_path):
    found = study(EKS, correction)
    found.save(tmp_path / "study")
    loaded = ps.load(tmp_path / "study")
    assert str(loaded) == str(found) and json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(found.to_dict())
    assert sum(bool(panel.get_xlabel() and panel.get_ylabel()) for panel in loaded.plot().axes) == 3


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.sampled_from([-0.5, -1, -2]), st.floats(-1.5, 1.5), st.floats(1e-4, 0.05))
def test_intervals_cover_the_rate_whatever_the_noise_and_the_next_term(rate, next_term, share):
    law = -3.0 * SIZES ** float(rate) * (1 + next_term / SIZES)
    noise, rng = share * np.abs(law), np.random.default_rng(0)
    fits = [fit_power_law(SIZES, law + noise * rng.standard_normal(4), noise, -1, 1 / SIZES) for _ in range(20)]
    assert sum(not fit.interval[0] < rate < fit.interval[1] for fit in fits) <= 2
    assert sum(fit.interval[0] < rate + 0.6 < fit.interval[1] for fit in fits) <= 3


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"sizes": [16]}, ValueError, "two or more"),
        ({"sizes": [16, 8]}, ValueError, "increasing"),
        ({"sizes": [1, 8]}, ValueError, "singular covariance"),
        ({"replicas": 1}, ValueError, "at least 2"),
        ({"replicas": [10, 10, 10]}, ValueError, "one for each"),
        ({"observable": "v"}, ValueError, "observable"),
        ({"dt": -1}, ValueError, "dt"),
        ({"steps": [0.1, 0]}, ValueError, "steps"),
        ({"executor": 4}, TypeError, "executor"),
        ({"time": 0}, ValueError, "after the start"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        ps.particle_limit(EKS, START, **{"time": 1, "sizes": [8, 16], "replicas": 10, **change})
