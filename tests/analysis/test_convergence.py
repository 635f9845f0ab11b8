import json
from functools import cache

import numpy as np
import pytest

import pdesolve as ps

WELL = "(x^2 - 1)^2"
PROBLEMS = {
    "kinetic": (ps.Langevin("x^2/2"), ps.Gaussian(2, 0.25, velocity_cov=0.5), 1),
    "kinetic ensemble": (ps.Langevin(WELL, preconditioner="covariance"), ps.Gaussian(-1, 0.09), 0.5),
    "overdamped": (ps.Overdamped("x^2/2"), ps.Gaussian(2, 0.25), 1),
    "overdamped well": (ps.Overdamped("x^2/2 + cos(2*x)"), ps.Gaussian(1, 0.3), 0.3),
    "fluid": (ps.Hydrodynamic(ps.Langevin("x^2/2", preconditioner="covariance")), ps.Gaussian(1, 0.5), 1),
    "gas": (ps.Hydrodynamic(ps.Langevin("x^2/2 + cos(x)/3"), closure="isothermal"), ps.Gaussian(0.3, 0.7), 1),
}


@cache
def study(name, refine="space", order=None):
    return ps.convergence(*PROBLEMS[name], refine=refine, order=order)


@pytest.mark.parametrize(
    ("name", "refine", "order", "stated", "reference"),
    [
        ("kinetic", "space", 1, 1, "exact"),
        ("kinetic", "space", 5, 5, "exact"),
        ("kinetic", "time", None, 6, "exact"),
        ("kinetic ensemble", "space", 3, 3, "finer"),
        ("kinetic ensemble", "time", None, 6, "finer"),
        ("overdamped", "space", None, 12, "exact"),
        ("overdamped", "time", None, 4, "exact"),
        ("overdamped well", "space", 4, 4, "finer"),
        ("fluid", "space", 1, 1, "exact"),
        ("fluid", "space", None, 5, "exact"),
        ("gas", "space", None, 5, "finer"),
        ("gas", "time", None, 4, "finer"),
    ],
)
def test_observed_order_is_the_stated_one(name, refine, order, stated, reference):
    found = study(name, refine, order)
    assert found.order == pytest.approx(stated, rel=0.08)
    assert reference in found.reference and len(found.orders) == len(found.errors) - 1 == len(found.seconds) - 1


@pytest.mark.parametrize("name", ["kinetic", "kinetic ensemble", "overdamped", "fluid", "gas"])
def test_errors_follow_the_tolerance(name):
    found = study(name, "tolerance")
    assert (found.errors <= 3 * found.levels).all() and found.errors[-1] < 1e-3 * found.errors[0]
    assert ("W1" in found.metric) is (name in ("fluid", "gas"))


def test_errors_are_those_of_a_plain_solve():
    model, start, time = PROBLEMS["overdamped"]
    found = ps.convergence(model, start, time, order=2, levels=[80, 40], grid=ps.Grid(position=(-7, 8, 10)))
    with pytest.warns(ps.AccuracyWarning):
        coarse = ps.solve(model, start, time, order=2, grid=ps.Grid(position=(-7, 8, 40))).at(time)
    mean, variance = 2 * np.exp(-1), 1 - 0.75 * np.exp(-2)
    right = np.exp(-((coarse.grid.centres[0] - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    assert found.cells.tolist() == [40, 80]
    assert found.errors[0] == pytest.approx(np.abs(coarse.values - right).sum() * 15 / 40, rel=0.01)


def test_the_round_off_floor_is_marked_and_gives_no_order():
    found = ps.convergence(*PROBLEMS["kinetic"], levels=[48, 64, 128, 160, 200])
    assert found.at_floor.tolist() == [False, False, True, True, True]
    assert found.orders[-1] < 3 and found.order == found.orders[0] > 14
    assert str(found).count("floor") >= 3 and "round-off" in str(found)
    assert "floor" in [text.get_text() for text in found.plot().axes[0].get_legend().get_texts()]


def test_a_shock_converges_at_first_order_in_w1():
    model, start = ps.Hydrodynamic(ps.Langevin("0", friction=0)), ps.Gaussian(0, 1, velocity="0.3 - tanh(2*x)")
    found = ps.convergence(model, start, 1, levels=[64, 128, 256])
    assert "W1" in found.metric and found.orders.mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("refine", ["space", "time", "tolerance"])
def test_a_study_is_saved_drawn_and_read_back(refine, tmp_path):
    found = study("overdamped", refine)
    found.save(tmp_path / "study")
    loaded = ps.load(tmp_path / "study")
    assert str(loaded) == str(found) and json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(found.to_dict())
    assert all(panel.get_xlabel() and panel.get_ylabel() for panel in loaded.plot().axes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"refine": "grid"}, "'space', 'time', 'tolerance'"),
        ({"time": 0}, "after the start"),
        ({"order": 4}, "order must be odd"),
        ({"levels": [32]}, "two or more"),
        ({"levels": [0.1, 0.2]}, "whole number"),
        ({"levels": [2, 3], "refine": "time"}, "all give 1 step"),
        ({"grid": ps.Grid((-5, 5, 9), (-5, 5, 9)), "refine": "tolerance"}, "leave grid out"),
    ],
)
def test_bad_input_is_named(change, message):
    model, start, time = PROBLEMS["kinetic"]
    with pytest.raises(ValueError, match=message):
        ps.convergence(model, start, **{"time": time, **change})
