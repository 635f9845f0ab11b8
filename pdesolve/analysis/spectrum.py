"""`spectrum`: how fast a sampler forgets where it started."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.linalg import ArpackError

from ..errors import AccuracyError, AccuracyWarning
from ..mesh.polynomials import Polynomials
from ..mesh.rule import Chart, Products
from ..models.arguments import Array, as_count
from ..models.dynamics import Dynamics, Langevin
from ..results.modes import Mode, Spectrum
from ..schemes.galerkin import PositionBasis, Wanted
from ..schemes.hermite import KineticGenerator
from ..solver.generators import BOX, Generators
from ..solver.landscape import check_mixing
from ..solver.refinement import Levels
from ..solver.settings import as_tolerance

MOST_EIGENVALUES = 50
DEEPEST = {1: 100, 2: 100, 3: 60, 4: 40}  # U/θ at the edge of the largest box, less 4 per mode, by the number of axes
SPARE = 3  # eigenvalues found beyond those asked for, so that neighbours may change places
CLEAR_RUNS = 6  # after so many without a slow oscillating mode, the much cheaper search for real ones is used
SHARE = 1 / 3  # of tol, for the change that refining any one part may make
SOLVER_SHARE = 1e-3  # of tol, for the iteration that finds overdamped modes
ON_THE_FRINGE = 1e-3  # a mode with this much of its weight far out in the tails is the box's, not the generator's
SLOWEST = 1e-27  # of the fastest discrete rate: a rate that does not settle below this is lost in round-off
ROUGHLY = 0.01  # the relative change to which such a mode is followed
DELICATE_TOL = 1e-12  # of the eigensolver: a defective eigenvalue keeps only a root of it
ROUND_OFF = 1e-12  # of the matrix, which an eigenvalue feels in proportion to its condition number
DEFECTIVE = 2e-4  # the most that is put down to round-off, which splits a multiple eigenvalue by its root


@dataclass(frozen=True, eq=False)
class _Answer:
    """The modes other than the constant, slowest first."""

    values: Any
    vectors: Any  # (modes, velocity functions, position functions)
    noise: Array  # how far round-off alone may move each value
    fringe: Array
    basis: PositionBasis
    velocity: Products | None
    degrees: list[int]


def spectrum(model: Dynamics, k: int = 6, *, tol: float | None = None) -> Spectrum:
    """The `k` slowest eigenvalues of the generator, 0 included, each to the relative error `tol` (default 1e-4).

    An ensemble has the spectrum of its linearisation, in which L is that of the equilibrium. If only the first few
    eigenvalues are isolated, or within reach, those are returned with an `AccuracyWarning`. If not even the gap is,
    `AccuracyError` is raised.
    """
    k, tol = as_count(k, "k", 2), as_tolerance(tol)
    if k > MOST_EIGENVALUES:
        raise ValueError(f"k is {k}, and spectrum finds up to {MOST_EIGENVALUES} eigenvalues")
    dim = check_mixing(model, "spectrum")
    generators = Generators(model, dim, DEEPEST[len(model.axes(dim))] + 4 * k, tol)
    refinement, wanted, cause = generators.refine(_Solver(generators, k - 1, tol)), k - 1, ""
    while True:
        try:
            generators.settle(refinement, partial(_agree, wanted, tol), wanted)
            break
        except AccuracyError as limit:
            part = refinement.stuck
            pairs = [refinement.last[part]] if part in refinement.last else refinement.last.values()
            errors = np.max([_errors(wanted, part, *pair) for pair in pairs] or [np.full(wanted, np.inf)], axis=0)
            fringe = refinement.answer.fringe[:wanted]
            errors[: len(fringe)][fringe > ON_THE_FRINGE] = np.inf
            wanted = min(int(np.append(errors > SHARE * tol, True).argmax()), wanted - 1)
            cause = _cause(refinement.answer, wanted, part, errors[wanted], tol, limit)
            if not wanted:
                raise AccuracyError(f"the spectral gap of {model.potential} was not found: {cause}") from None
            refinement.retreat(partial(_agree, wanted, tol, BOX, 1))
    if cause:
        message = f"only {wanted + 1} of the {k} eigenvalues are given (ask for k={wanted + 1}). After them, {cause}"
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    answer = refinement.answer
    values, noise = answer.values[:wanted], answer.noise[:wanted]
    errors = sum(_errors(wanted, part, answer, finer) for part, finer in refinement.finer.items())
    # The changes that each part makes add up, to first order, unless the eigenvalue is defective.
    changes = sum(_matched(values, finer.values) - values for finer in refinement.finer.values())
    values = values + np.where(noise < 1e-8 * np.abs(values), changes, 0)
    if np.iscomplexobj(values):
        values.imag[np.abs(values.imag) <= noise] = 0
    return _result(generators, answer, values, errors + noise / np.abs(values))


class _Solver:
    def __init__(self, generators: Generators, wanted: int, tol: float) -> None:
        self.generators, self.count, self.tol = generators, wanted + SPARE, tol
        self.wanted, self.guess = wanted, generators.hold_harmonic_modes(wanted + 1)[:wanted]
        self.is_delicate = True  # whether the last eigenvalues were tiny or nearly defective
        self.clear = 0  # solves in a row in which every oscillating mode decayed much faster than those wanted

    def __call__(self, levels: Levels) -> _Answer:
        model, degrees = self.generators.model, self.generators.degrees(levels)
        if isinstance(model, Langevin):
            generator = self.generators.kinetic(levels)
            basis, d = generator.basis, self.generators.dim
            values, vectors, conditions = self._kinetic_modes(generator)
            noise = np.abs(values) * np.minimum(ROUND_OFF * conditions, DEFECTIVE)
            chart = Chart(np.zeros(d), math.sqrt(model.temperature) * basis.turn)
            velocity = Products(chart, [Polynomials.hermite(n) for n in degrees[d:]], generator.indices)
        else:
            basis, velocity = self.generators.position(levels, Wanted(self.count, self.tol * SOLVER_SHARE)), None
            values = -basis.rates[1 : self.count + 1]
            vectors, noise = np.eye(len(values), len(basis), 1)[:, None], -ROUND_OFF * values
        order = _slowest_first(values, self.tol * SHARE)
        self.guess = values[order][: self.wanted]
        rivals = values[values.real > 1.5 * self.guess.real.min()]
        self.clear = 0 if rivals.imag.any() or len(rivals) == len(values) else self.clear + 1
        vectors = vectors[order]
        return _Answer(values[order], vectors, noise[order], basis.fringe_share(vectors), basis, velocity, degrees)

    def _kinetic_modes(self, generator: KineticGenerator) -> tuple[Any, Any, Array]:
        """Eigenvalues, their vectors and their condition numbers."""
        was_delicate = self.is_delicate
        tol = DELICATE_TOL if was_delicate else min(self.tol, 1e-4) / 30
        try:
            values, vectors = generator.slowest(self.count, self.guess, tol, self.clear >= CLEAR_RUNS)
        except ArpackError:
            raise AccuracyError("the eigensolver did not converge") from None
        corrections, conditions = generator.corrections(values, vectors)
        wanted = conditions[np.argsort(-values.real)[: self.wanted + 1]]
        self.is_delicate = wanted.max() > 1e3 or -values.real.max() < 1e-2 * generator.friction
        if was_delicate:
            return values, vectors, conditions
        if self.is_delicate:
            return self._kinetic_modes(generator)
        corrections = np.where(conditions > 1e3, 0, np.where(values.imag, corrections, corrections.real))
        return values + corrections, vectors, conditions


def _slowest_first(values: Any, tie: float) -> Any:
    """By rate of decay. Among equal rates by frequency, with the positive one of a pair first."""
    order = np.argsort(-values.real)
    ranks = np.cumsum(np.append(0, np.diff(-values.real[order]) > tie * -values.real[order][1:]))
    spins = values.imag[order]
    return order[np.lexsort((-spins, np.abs(spins).astype(np.float32), ranks))]


def _errors(wanted: int, part: str, answer: _Answer, finer: _Answer) -> Array:
    """The relative change of each of the first eigenvalues, and of its real part."""
    if min(len(answer.values), len(finer.values)) < wanted:
        return np.full(wanted, np.inf)
    values, noise = answer.values[:wanted], answer.noise[:wanted] + finer.noise[:wanted]
    change = _matched(values, finer.values) - values
    # A slower mode that has newly appeared shifts the rates, even though each old eigenvalue is still there.
    slowed = np.maximum(np.abs(change.real), finer.values[:wanted].real - values.real)
    errors = np.maximum((np.abs(change) - noise) / np.abs(values), (slowed - noise) / -values.real).clip(0)
    # A mode on the fringe needs a larger box, and until it has one is not worth more than rough work.
    pending = np.inf if part == BOX else np.where(errors > ROUGHLY, errors, 0)
    return np.where(answer.fringe[:wanted] > ON_THE_FRINGE, pending, errors)


def _matched(values: Any, others: Any) -> Any:
    """A different one of `others` near each of `values`."""
    return others[linear_sum_assignment(np.abs(others / values[:, None] - 1).clip(0, 1) ** 0.5)[1]]


def _agree(wanted: int, tol: float, part: str, slack: float, answer: _Answer, finer: _Answer) -> bool:
    return bool(_errors(wanted, part, answer, finer).max() <= slack * SHARE * tol)


def _cause(answer: _Answer, index: int, part: str, error: float, tol: float, limit: AccuracyError) -> str:
    if index >= len(answer.values):
        return str(limit)
    if -answer.values[index].real < SLOWEST * answer.basis.rates[-1]:
        return "it is too small for double precision, because a barrier is over about 50 θ high. Raise the temperature"
    mode = f"the {'next' if index else 'slowest'} mode, of rate about {-answer.values[index].real:.3g},"
    if part == BOX or answer.fringe[index] > ON_THE_FRINGE:
        return (
            f"{mode} lives in the far tails and changes with the box. Where U levels "
            "off, or grows only linearly along a valley, the spectrum is continuous"
        )
    if error <= SHARE * tol:
        return f"{mode} cannot be checked with finer {part}, because {limit}. Try a looser tol"
    advice = (
        f"What would work: tol = {min(2 * error / SHARE, 0.5):.0e}"
        if error < 0.1
        else "Try more friction or temperature"
    )
    return f"{mode} still changes by {error:.0e} with finer {part}, and {limit}. {advice}"


def _result(generators: Generators, answer: _Answer, values: Any, errors: Array) -> Spectrum:
    basis, count = answer.basis, len(errors)
    values = np.append(0, values)
    constant = np.zeros_like(answer.vectors[:1])
    constant[0, 0, 0] = 1
    modes = []
    for value, vector in zip(values, np.concatenate([constant, answer.vectors[:count]]), strict=True):
        coefficients = vector @ basis.coefficients.T
        largest = coefficients.flat[np.abs(coefficients).argmax()]
        coefficients = coefficients * abs(largest) / largest
        coefficients = coefficients if value.imag else coefficients.real
        modes.append(Mode(value, generators.axes, basis.products, answer.velocity, coefficients, basis.rule.box))
    method = f"polynomials of degree {'×'.join(map(str, answer.degrees))}"
    mean, cov = basis.rule.moments()
    return Spectrum(generators.model, values, modes, np.append(0, errors), basis.preconditioner, mean, cov, method)
