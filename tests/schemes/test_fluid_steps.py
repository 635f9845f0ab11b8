"""The stencil and the steps that a smooth flow is given."""

import numpy as np
import pytest
from fluids import fluid

import pdesolve as ps
from pdesolve.schemes.fluid import AIM, SMOOTH_STENCIL, SMOOTH_TRAVEL, FluidScheme, Orders

GRID = ps.Grid((-8, 8, 160))
(X,) = GRID.centres


def advanced(model, density, velocity, smoothness):
    orders = Orders(1.0, 10_000, np.inf, 0.0, 0.3, np.inf, smoothness=smoothness)
    return FluidScheme(model, GRID, 5, 1e-14).run(np.stack([density, density * velocity]), orders)


def test_a_smooth_flow_takes_fewer_steps_to_a_smaller_error():
    model, start = fluid("x^2/2", "isothermal"), ps.Gaussian(1, 0.5)
    exact = ps.exact(model, start, [0, 1])
    upwind, centred = (advanced(model, exact.at(0).pdf(X), 0, smoothness) for smoothness in (0.0, 1.0))
    errors = [np.abs(outcome.state[0] - exact.at(1).pdf(X)).sum() for outcome in (upwind, centred)]
    assert errors[1] < 0.5 * errors[0]
    assert centred.run.stages < 0.8 * upwind.run.stages


def test_the_smooth_stencil_is_of_seventh_order_and_stable_at_its_step():
    offsets, waves = np.arange(-3, 5), np.linspace(0, np.pi, 200)
    averages = np.array([(offsets**k - (offsets - 1.0) ** k) / k for k in range(1, 8)])  # of 1, x, … x⁶ about the face
    assert averages @ SMOOTH_STENCIL == pytest.approx(np.eye(7)[0], abs=1e-12)
    slope = np.exp(1j * np.outer(waves, offsets)) @ SMOOTH_STENCIL * (1 - np.exp(-1j * waves))
    five = (1 - AIM * SMOOTH_TRAVEL * slope) ** 5
    assert np.abs(0.04 + 0.36 * five + 0.6 * (0.6 + 0.4 * five) * five).max() <= 1 + 1e-12


@pytest.mark.parametrize("closure", ["isokinetic", "isothermal"])
@pytest.mark.parametrize("speed", [-2, 2])
def test_jumps_that_are_taken_for_smooth_stay_positive_and_keep_the_totals(closure, speed):
    density, velocity = (np.abs(X) < 2) * np.where(X < 0, 1, 1e-3), speed * np.sign(X)
    outcome = advanced(fluid("0", closure, friction=0), density, velocity, 1.0)
    assert outcome.run.elapsed == 1 and outcome.state[0].min() >= 0
    assert outcome.totals == pytest.approx([0.1 * density.sum(), 0.1 * density @ velocity], rel=1e-12)
