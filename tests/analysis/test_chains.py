from functools import cache

import emcee
import numpy as np
import pytest
from scipy.signal import lfilter

import pdesolve as ps
from pdesolve.analysis.chains import count_walkers


@cache
def target(potential="x^2/2"):
    return ps.equilibrium(ps.Overdamped(potential))


def autoregressive(seed, chains=4, draws=5000, memory=0.9):
    """Chains whose stationary law is N(0, 1), with the autocorrelation time (1 + memory)/(1 − memory)."""
    noise = np.random.default_rng(seed).standard_normal((chains, draws, 1))
    noise[:, 1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], noise, axis=1)


def langevin_chains(step, adjusted, chains, draws):
    """MALA, or the unadjusted chain, in the double well."""
    rng = np.random.default_rng(0)
    x, path = rng.choice([-1.0, 1.0], chains), []
    for _ in range(draws + 200):
        y = x - step * 4 * x * (x * x - 1) + np.sqrt(2 * step) * rng.standard_normal(chains)
        there, back = ((b - a + step * 4 * a * (a * a - 1)) ** 2 / (4 * step) for a, b in [(x, y), (y, x)])
        accepted = np.log(rng.random(chains)) < (x * x - 1) ** 2 - (y * y - 1) ** 2 + there - back
        path.append(x := np.where(accepted | (not adjusted), y, x))
    return np.array(path[200:]).T[..., None]


def test_mala_passes_and_the_unadjusted_chain_fails():
    """At level 0.05, more than 6 of 40 has a chance of 0.3%."""
    well = target("(x^2 - 1)^2")
    reports = [ps.compare(well, chain, level=0.05) for chain in langevin_chains(0.1, True, 40, 8000)]
    assert sum(not report.consistent for report in reports) <= 6
    assert "effective sample size" in str(reports[0]) and reports[0].effective_size < 1000
    assert not ps.compare(well, langevin_chains(0.07, False, 4, 8000).reshape(-1, 1)).consistent


def test_emcee_passes_flattened_or_not_and_only_against_its_own_target():
    sampler = emcee.EnsembleSampler(
        32, 2, lambda z: -(z[:, 0] ** 2) / 2 - 2 * (z[:, 1] - z[:, 0] ** 2 / 4) ** 2, vectorize=True
    )
    first = emcee.State(
        np.random.default_rng(0).standard_normal((32, 2)), random_state=np.random.RandomState(0).get_state()
    )
    sampler.run_mcmc(first, 1700)
    chain, right = sampler.get_chain(discard=200), target("x^2/2 + 2*(y - x^2/4)^2")
    flat = ps.compare(right, sampler.get_chain(discard=200, flat=True))
    assert flat.consistent and flat.p_value == ps.compare(right, chain, layout="draw,chain").p_value
    assert ps.compare(right, chain.swapaxes(0, 1).reshape(-1, 2)).consistent
    assert not ps.compare(target("x^2/2 + 3*(y - x^2/4)^2"), chain.reshape(-1, 2)).consistent


@pytest.mark.parametrize("layout", ["chain,draw", "joined", "interleaved"])
def test_effective_size_is_that_of_the_autocorrelation_time(layout):
    def report(draws, **options):
        if layout == "chain,draw":
            return ps.compare(target(), draws, layout=layout, **options)
        return ps.compare(target(), (draws if layout == "joined" else draws.swapaxes(0, 1)).reshape(-1), **options)

    reports = [report(autoregressive(seed), level=0.05) for seed in range(40)]
    assert sum(not report.consistent for report in reports) <= 6
    assert np.median([report.effective_size for report in reports]) == pytest.approx(20_000 / 19, rel=0.25)
    assert not report(1.2 * autoregressive(0)).consistent


@pytest.mark.parametrize(
    ("walkers", "draws", "memory"), [(1, 200, 0.6), (1, 10**5, 0.03), (7, 300, 0.5), (500, 10, 0.9)]
)
def test_walkers_are_counted(walkers, draws, memory):
    assert count_walkers(autoregressive(0, walkers, draws, memory).T.reshape(1, -1)) == walkers


def test_independent_rows_are_not_taken_for_a_chain():
    rng = np.random.default_rng(0)
    assert sum(count_walkers(rng.standard_t(3, (2, n))) > 0 for n in [30, 100, 300, 3000] * 100) <= 2


@pytest.mark.parametrize("order", ["as drawn", "sorted", "two sources"])
def test_the_order_of_independent_rows_excuses_no_misfit(order):
    rows = np.random.default_rng(0).standard_normal(50_000)
    if order == "sorted":
        rows.sort()
    assert ps.compare(target(), rows).effective_size == pytest.approx(50_000, rel=0.05)
    if order == "two sources":
        rows[:3000] += 0.5
    else:
        rows *= 1.02
    assert not ps.compare(target(), rows).consistent


def test_a_chain_that_strays_or_stays_in_one_well_fails():
    chain = autoregressive(0, 1, 20_000)[0]
    assert ps.compare(target(), chain).consistent
    chain[5000:5400] += 1000
    assert not ps.compare(target(), chain).consistent
    assert not ps.compare(target("(x^2 - 1)^2"), np.abs(langevin_chains(0.1, True, 1, 3000)[0])).consistent
