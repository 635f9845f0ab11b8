import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import pdesolve as ps
from pdesolve.mesh.grid import Axis
from pdesolve.schemes.overdamped import OverdampedOperator
from pdesolve.schemes.stepping import explicit_step, factorise, implicit_step, stable_step

POTENTIALS = [ps.Potential(U) for U in ("(x^2 - 1)^2", "x^2/2 + 2*(y - x^2/4)^2", "x^2 + abs(y) + x*z + z^4")]


@given(st.lists(st.integers(4, 13), min_size=1, max_size=3), st.sampled_from([1, 2, 5, 12]), st.integers(0, 99))
def test_action_transpose_and_matrix_agree_and_conserve_mass(shape, order, seed):
    rng, d = np.random.default_rng(seed), len(shape)
    L, other = np.eye(d) + rng.uniform(-0.4, 0.4, (2, d, d))
    operator = OverdampedOperator(POTENTIALS[d - 1], 0.7, [Axis(-2, 3, n) for n in shape], L @ L.T, order)
    if seed % 2:
        operator.limit_speed(np.median(operator.crossings))
    values, M = rng.normal(size=operator.size), other @ other.T
    matrix, change = operator.matrix(M), operator.apply(values, M)
    round_off = 1e-13 * np.abs(change).sum()
    np.testing.assert_allclose(change, matrix @ values, atol=round_off)
    np.testing.assert_allclose(operator.transpose(values, M), matrix.T @ values, atol=round_off)
    assert abs(change.sum()) < round_off


def test_transpose_is_the_generator_away_from_the_faces():
    axes, M = [Axis(-3, 3, 60), Axis(-2, 4, 64)], np.array([[1, 0.4], [0.4, 2]])
    x, y = np.meshgrid(*(axis.centres for axis in axes), indexing="ij")
    slope = np.array([x - 2 * x * (y - x * x / 4), 4 * (y - x * x / 4)])
    expected = -np.einsum("ij,iab,jab->ab", M, slope, np.array([y, x])) + 2 * 0.7 * M[0, 1]
    found = OverdampedOperator(POTENTIALS[1], 0.7, axes, M).transpose(x * y)
    np.testing.assert_allclose(found[22:-22, 22:-22], expected[22:-22, 22:-22], atol=1e-10)


def test_equilibrium_is_stationary_under_any_mobility():
    axes = [Axis(-7, 7, 100)] * 2
    x, y = np.meshgrid(*(axis.centres for axis in axes), indexing="ij")
    operator = OverdampedOperator(ps.Potential("x^2 + 0.8*x*y + y^2"), 1, axes, np.array([[1, -0.9], [-0.9, 3]]))
    assert np.abs(operator.apply(np.exp(-x * x - 0.8 * x * y - y * y))).max() < 1e-6
    assert np.abs(operator.apply(np.exp(-x * x - y * y))).max() > 0.1


@pytest.mark.parametrize("order", [1, 2, 7, 12])
@pytest.mark.parametrize("slope", [0, 1, 4, 100])
def test_stable_step_is_stable_and_not_far_too_short(order, slope):
    def growth(stretch):
        values = np.random.default_rng(0).normal(size=400) * (np.abs(np.arange(400) - 300) < 20)
        for _ in range(20):
            values, _ = explicit_step(lambda _, y: operator.apply(y), 0, values, stretch * dt)
        return np.abs(values).max()

    operator = OverdampedOperator(ps.Potential(f"{slope}*x"), 1, [Axis(0, 400, 400)], np.eye(1), order)
    dt = stable_step(*operator.rates())
    assert growth(1) < 3 and growth(2.5) > 1e3


@pytest.mark.parametrize("dim", [2, 3])
def test_decay_rate_is_bounded_under_a_nearly_singular_mobility(dim):
    operator = OverdampedOperator(ps.Potential("0"), 1, [Axis(0, 1, 36 // dim - 3)] * dim, 0.01 * np.eye(dim) + 1)
    fastest = -np.linalg.eigvalsh(operator.matrix().toarray())[0]
    assert 0.6 < fastest / operator.rates()[0] < 1


@pytest.mark.parametrize("implicit", [False, True])
def test_steps_are_of_fourth_order_on_a_nonlinear_rate(implicit):
    def error(steps):
        y, rate, solve = np.ones(1), lambda t, y: -y * y * np.cos(t), factorise(sparse.csr_array([[-1.0]]), 1 / steps)
        for t in np.arange(steps) / steps:
            if implicit:
                y, _ = implicit_step(rate, solve, t, y, 1 / steps, np.linalg.norm, 1e-15)
            else:
                y, _ = explicit_step(rate, t, y, 1 / steps)
        return y[0] - 1 / (1 + np.sin(1))

    assert np.log2(error(10) / error(20)) == pytest.approx(4, abs=0.1)
