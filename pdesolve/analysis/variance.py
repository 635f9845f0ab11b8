"""`asymptotic_variance`: how precise a sampler's time averages are."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from ..errors import AccuracyError
from ..mesh.polynomials import Polynomials, find_breaks, gauss_rule
from ..mesh.rule import Chart, Products, Rule
from ..models.arguments import Array
from ..models.dynamics import Dynamics, Langevin
from ..models.fields import Field, FieldLike
from ..models.laws import open_mesh, tensor_rule
from ..schemes.galerkin import PositionBasis, Wanted
from ..schemes.hermite import KineticGenerator
from ..solver.generators import BOX, NODES, Generators
from ..solver.landscape import check_mixing
from ..solver.refinement import Levels
from ..solver.settings import as_tolerance
from .line_variance import line_variance

DEEPEST = 250.0  # U/θ at the edge of the largest box
SHARE = 0.7  # of tol, for the change that refining any one part may make
NEGLIGIBLE = 1e-6  # of Var f times the shortest time scale: a smaller result is 0, as it is for a time derivative
FASTEST = 11.0  # deviations of the velocity, beyond which an observable is not looked at
MOST_FIRST_DEGREE = 50  # kinetic, d = 2: beyond it the answer can rest between harmonics, and no leap is affordable
SLOW_MODES = 4  # that are found with the overdamped solution, lest a slow one with little weight be missed
SLAB = 2**21  # values of the observable that are held at a time


class _Answer(NamedTuple):
    value: float
    size: float  # what errors are relative to


def asymptotic_variance(model: Dynamics, observable: FieldLike, *, tol: float | None = None) -> float:
    """σ² = 2 ∫₀^∞ Cov[f(Z_0), f(Z_t)] dt at equilibrium, to the relative error `tol` (default 1e-4).

    The average of f over a run of length T has the variance σ²/T, and is worth T · Var f/σ² independent draws.
    An ensemble's particle is taken to move under the L of the equilibrium.
    """
    field, tol = Field(observable, "observable"), as_tolerance(tol)
    dim = check_mixing(model, "asymptotic_variance")
    field.axes_used(model.axes(dim))
    if dim == 1 and not isinstance(model, Langevin):
        return line_variance(model, field, tol)
    generators = Generators(model, dim, DEEPEST, tol, field)
    if dim > 1 and isinstance(model, Langevin) and max(generators.first) > MOST_FIRST_DEGREE:
        raise AccuracyError(
            f"the potential {model.potential} has ripples or barriers that need polynomials of degree "
            f"{max(generators.first)} and up, which are too many to check in four dimensions. What would work: d = 1, "
            "Overdamped, or a higher temperature"
        )
    refinement = generators.refine(partial(_solve, generators, field, tol))
    try:
        generators.settle(refinement, lambda part, slack, answer, finer: _change(answer, finer) <= slack * SHARE * tol)
    except AccuracyError as limit:
        part, value = refinement.stuck, refinement.answer.value
        change = max((_change(*pair) for pair in refinement.last.values()), default=1.0)
        advice = f"What would work: tol = {1.5 * change / SHARE:.0e}" if change < 0.05 else "It may be infinite"
        raise AccuracyError(
            f"the asymptotic variance of {field} is about {value:.4g}, but still changes by {change:.0e} "
            f"{'as the box grows into the tails' if part == BOX else f'with finer {part}'}, and {limit}. {advice}"
        ) from None
    # The changes that each part makes add up, to first order.
    value = refinement.answer.value
    return max(value + sum(finer.value - value for finer in refinement.finer.values()), 0.0)


def _change(answer: _Answer, finer: _Answer) -> float:
    return abs(answer.value - finer.value) / max(answer.size, finer.size)


def _solve(generators: Generators, field: Field, tol: float, levels: Levels) -> _Answer:
    """2⟨f, φ⟩ where −𝓛φ = f − E f."""
    if isinstance(generators.model, Langevin):
        generator = generators.kinetic(levels, allowance=16)
        f = _phase_components(generators, generator, field, levels[NODES])
        square, f[0, 0] = np.sum(f**2), 0
        value = 2 * np.sum(generator.damping * generator.poisson(f, tol / 100) ** 2)
        fastest = generator.friction + generator.basis.frequency
    else:
        nowhere = np.zeros((1, 0))
        wanted = Wanted(SLOW_MODES, tol / 1000, lambda rule: _values(rule, field, generators.axes, nowhere)[..., 0])
        basis = generators.position(levels, wanted)
        f = _components(basis, field, generators.axes, nowhere)[0]
        square, f[0] = np.sum(f**2), 0
        value, fastest = 2 * np.sum(f[1:] ** 2 / basis.rates[1:]), basis.spreading
    return _Answer(float(value), max(value, (NEGLIGIBLE * np.sum(f**2) + 1e-18 * square) / fastest, 1e-300))


def _components(basis: PositionBasis, field: Field, axes: tuple[str, ...], velocities: Array) -> Array:
    """Those of f(·, v) in the basis, with a row for each of the `velocities`."""
    step = max(SLAB // basis.rule.weights.size, 1)
    slabs = np.split(velocities, range(step, len(velocities), step))
    return np.vstack([basis.project(_values(basis.rule, field, axes, slab)) for slab in slabs])


def _values(rule: Rule, field: Field, axes: tuple[str, ...], velocities: Array) -> Array:
    """On the nodes, with the `velocities` along a last axis."""
    values = field(axes, [*(x[..., None] for x in rule.chart.position(open_mesh(rule.nodes))), *velocities.T])
    if (finite := np.isfinite(values)).all():
        return values
    if rule.weights[~finite.all(axis=-1)].sum() > 1e-10:
        raise ValueError(f"observable {field} is not finite where the equilibrium has mass")
    return np.where(finite, values, 0)


def _phase_components(generators: Generators, generator: KineticGenerator, field: Field, level: int) -> Array:
    basis, axes, d = generator.basis, generators.axes, generators.dim
    if not set(field.axes_used(axes)) & set(axes[d:]):
        f = np.zeros(generator.shape)
        f[0] = _components(basis, field, axes, np.zeros((1, d)))[0]
        return f
    chart = Chart(np.zeros(d), math.sqrt(generators.model.temperature) * basis.turn)
    somewhere = basis.rule.chart.position(basis.rule.box @ [0.47, 0.53])

    def along(axis: int, line: Array) -> Array:
        return field(axes, [*somewhere, *chart.position([line if i == axis else 0.37 + 0 * line for i in range(d)])])

    degrees, rules = generator.indices.max(axis=0), []
    for axis, degree in enumerate(degrees):
        count = round(degree + 24 / d * 1.5**level)
        if breaks := find_breaks(partial(along, axis), -FASTEST, FASTEST):
            nodes, widths = gauss_rule(-FASTEST, FASTEST, count + 40, breaks)
            rules.append((nodes, widths * np.exp(-(nodes**2) / 2)))
        else:
            rules.append(roots_hermitenorm(count))
    white, weights = tensor_rule(*zip(*rules, strict=True))
    held = weights > 1e-30 * weights.max()
    velocities, weights = white[held] @ chart.matrix.T, weights[held] / weights.sum()
    hermite = Products(chart, [Polynomials.hermite(n) for n in degrees], generator.indices)
    return (hermite(velocities) * weights) @ _components(basis, field, axes, velocities)
