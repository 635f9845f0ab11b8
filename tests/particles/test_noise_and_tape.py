from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pdesolve as ps
from pdesolve.particles.noise import fill_normal, fill_words, noise_buffers, substream
from pdesolve.particles.tape import FUNCTIONS, gradient_tape, run_tape


def normals(key, n):
    words, out = noise_buffers(n)
    fill_normal(np.uint64(key), n, words, out)
    return out[:n].astype(float)


def streams(count, n=1024):
    """As a run draws them: short ones, from keys that follow each other."""
    return np.array([normals(substream(np.uint64(5), i), n) for i in range(count)])


def test_words_are_those_of_splitmix64():
    assert [substream(np.uint64(0), i) for i in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_each_lane_is_numpys_sfc64():
    words, generator = noise_buffers(1024)[0], np.random.SFC64()
    fill_words(np.uint64(7), 512, words)
    for lane in range(8):
        state = np.array([*(substream(np.uint64(7), 8 * k + lane) for k in range(3)), 0], np.uint64)
        generator.state = {**generator.state, "state": {"state": state}}
        np.testing.assert_array_equal(words[lane:512:8], generator.random_raw(64))


def test_normals_are_the_box_muller_transform_of_the_words():
    n = 2**20
    words, out = noise_buffers(n)
    fill_normal(np.uint64(3), n, words, out)
    sizes, angles = words.view(np.int32)[:n].reshape(2, -1)
    radius = np.copysign(np.sqrt(-2 * np.log(((sizes & 0x7FFFFFFF) + 0.5) / 2**31)), sizes)
    pairs = out[: n // 2] + 1j * out[n // 2 : n]
    errors = np.abs(pairs - radius * np.exp(1j * np.pi * angles / 2**32))
    assert np.abs(radius).max() > 5 and (errors < 5e-7 * np.abs(radius) + 1e-7 / np.abs(radius)).all()


def test_noise_is_normal_into_the_tails():
    z = streams(8000).ravel()
    edges = [-np.inf, *np.linspace(-4.5, 4.5, 73), np.inf]
    counts, expected = np.histogram(z, edges)[0], len(z) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(counts, expected).pvalue > 0.001
    assert stats.chisquare(np.histogram(1.005 * z, edges)[0], expected).pvalue < 1e-9
    beyond = np.count_nonzero(np.abs(z) > 4)
    assert stats.binomtest(beyond, len(z), 2 * stats.norm.sf(4)).pvalue > 0.001


@pytest.mark.parametrize("n", [1, 7, 16, 33])
def test_the_first_numbers_of_a_short_stream_are_normal(n):
    assert min(stats.kstest(column, "norm").pvalue for column in streams(2000, n).T) > 0.001 / n


def test_noise_is_independent_within_and_between_streams():
    z = streams(1000)
    lags = [(z[:, :-lag], z[:, lag:]) for lag in (1, 2, 16, 32, 48, 512)]  # halves of a word, turns of a lane, a pair
    for (a, b), (i, j) in product([(z[:-1], z[1:]), *lags], [(1, 1), (1, 2), (2, 1), (2, 2)]):
        assert abs(np.corrcoef(a.ravel() ** i, b.ravel() ** j)[0, 1]) < 4 / np.sqrt(a.size)
    # Any correlation within a stream would show in the spread of its sum, or at some other frequency.
    power = (np.abs(np.fft.rfft(z)[:, 1:-1]) ** 2).mean(axis=0) / 1024
    assert np.abs(power - 1).max() < 4.5 / np.sqrt(1000) and abs(z.sum(axis=1).var() / 1024 - 1) < 4 * np.sqrt(2 / 1000)


def on_tape(potential, points):
    tape = gradient_tape(potential, len(points))
    rows = np.full((tape.rows, points.shape[1]), np.nan)
    run_tape(tape.code, tape.numbers, points, len(points), 0, points.shape[1], rows)
    return rows[len(points) : 2 * len(points)]


TERMS = ["x", "y", "2.5", "x^3", "(x*y - 1)^2", "abs(y)", "max(x, 2*y)", "1/(1 + x^2)", "(2 + y^2)^1.5", "(x < y)"]
TERMS += ["exp(-x^2)", "log(1 + y^4)^2", "sin(x)", "cos(3*y)", "tanh(x - y)", "(1 + x^2)^0.3", "sqrt(1 + y^2)"]
FORMULAS = st.recursive(
    st.sampled_from(TERMS),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(FORMULAS)
def test_tape_gives_the_gradient_that_numpy_does(formula):
    potential, points = ps.Potential(formula, dim=2), np.random.default_rng(0).standard_normal((2, 19))
    np.testing.assert_allclose(on_tape(potential, points), potential.gradient(*points), rtol=1e-9, atol=1e-10)


def through(name, x):
    rows, code = np.empty((2, len(x))), np.array([[FUNCTIONS[name], 1, 0, 0]])
    run_tape(code, np.array([[0.0, 1, 0]]), x[None], 1, 0, len(x), rows)
    return rows[1]


@pytest.mark.parametrize(("name", "reach"), [("exp", 699), ("log", 1e299), ("sin", 9e5), ("cos", 9e5), ("tanh", 1e299)])
def test_functions_are_the_librarys_to_round_off_in_and_out_of_range(name, reach):
    sizes = np.concatenate(
        [np.geomspace(1e-299, reach, 5000), np.linspace(0.001, 40, 5000), np.arange(1, 99) * np.pi / 2]
    )
    x = sizes if name == "log" else np.concatenate([sizes, -sizes, [0.0]])
    np.testing.assert_allclose(through(name, x), getattr(np, name)(x), rtol=1e-15, atol=0)
    for odd in (np.nan, np.inf, -np.inf, 0.0, -1.0, 5e-324, 705.0, -740.0, 1e15, 1e308):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(through(name, np.array([1, odd])), getattr(np, name)([1, odd]), rtol=1e-15)


def test_a_line_scales_and_shifts_its_own_result():
    assert len(gradient_tape(ps.Potential("(x^2 - 1)^2"), 1).code) == 2  # x·x − 1, and then 4·x·that


@pytest.mark.parametrize("formula", ["where(x < 0, x^2, x^4)", "x*erf(x)", "2^x + x^2"])
def test_formulas_beyond_the_tape_still_run(formula):
    potential = ps.Potential(formula)
    runs = [
        ps.simulate(ps.Langevin(field), ps.Gaussian(0, 1), 1, 50, dt=0.05, seed=0).at(1).position
        for field in (formula, lambda x: potential(x))
    ]
    np.testing.assert_allclose(*runs, atol=1e-4)
