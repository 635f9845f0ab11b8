import numpy as np
import pytest
import sympy

import pdesolve as ps

x1, x2, v1, v2 = sympy.symbols("x1 x2 v1 v2", real=True)
L = [[1.0, 0.5], [-0.25, 2.0]]


def test_kinetic_generator_is_the_stated_one():
    model = ps.Langevin("(x^2 - 1)^2", friction=3, temperature=2)
    assert sympy.expand(model.generator("x*v") - (v1**2 - 4 * x1**2 * (x1**2 - 1) - 3 * x1 * v1)) == 0


def test_only_friction_changes_the_energy_whatever_the_preconditioner():
    model = ps.Langevin("x^4 + x*y + y^2", friction=2, temperature=3, preconditioner=L)
    rate = model.generator("x^4 + x*y + y^2 + (v1^2 + v2^2)/2")
    assert sympy.nsimplify(sympy.expand(rate)) == 12 - 2 * v1**2 - 2 * v2**2


@pytest.mark.parametrize("dynamics, f", [(ps.Overdamped, "x*y"), (ps.Langevin, "x*v2 + y^2")])
def test_mean_of_the_generator_is_the_rate_of_the_mean(dynamics, f):
    model, step = dynamics("x^2 + 0.8*x*y + y^2/2", temperature=0.7, preconditioner="covariance"), 1e-4
    exact = ps.exact(model, ps.Gaussian([1, -1], [[0.5, 0.1], [0.1, 0.8]]), [1 - step, 1, 1 + step])
    before, _, after = exact.expect(f)
    now = exact.at(1)
    assert now.expect(str(model.generator(f, at=now))) == pytest.approx((after - before) / (2 * step), rel=1e-6)


def test_overdamped_generator_uses_the_mobility_not_its_transpose():
    M = np.array(L) @ np.array(L).T
    rate = ps.Overdamped("x + 2*y", preconditioner=L).generator("x*y").subs({x1: 3, x2: 5})
    assert float(rate) == pytest.approx(-(M @ [1, 2]) @ [5, 3] + 2 * M[0, 1])


def test_kinks_come_out_in_sympys_own_functions():
    assert ps.Overdamped("abs(x)").generator("x") == -sympy.sign(x1)
    assert ps.Overdamped("where(x > 0, x^2, 3*x^2)").generator("x").subs(x1, -1) == 6


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: ps.Langevin("x^2", preconditioner="covariance").generator("x"), ValueError, "at="),
        (lambda: ps.Overdamped("x^2").generator("v"), ValueError, "uses v1"),
        (lambda: ps.Langevin(lambda x: x**2).generator("x"), ValueError, "as a formula"),
        (lambda: ps.Langevin("x^2").generator(np.sin), TypeError, "formula must be"),
        (lambda: ps.Langevin("x^2").generator("x", at=1.0), TypeError, "snapshot"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
