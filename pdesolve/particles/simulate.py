"""Particles that follow a model, recorded at exactly the times asked for."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InfeasibleError
from ..mesh.homes import HOST
from ..models.arguments import Array, as_count, as_positive
from ..models.dynamics import Dynamics
from ..models.problem import Problem, check_model, pose
from ..models.starts import draw
from ..results.particles import Ensemble, Particles
from .arrays import GivenParticles
from .blocks import BLOCK, aligned_rows
from .motion import Diverged
from .steps import MOST_STEPS, MOTIONS, Clock, default_pace

DRAW = 2**18  # particles drawn at a time, to bound temporary arrays
FIXED_SEGMENT = 256  # steps of a given dt between checks that the run is still sound


def simulate(
    model: Dynamics,
    start: Any,
    times: Any,
    n: int | None = None,
    *,
    seed: Any = None,
    dt: float | None = None,
    replicas: int | None = None,
    correction: bool = False,
) -> Particles:
    """Run `replicas` independent ensembles of `n` particles each, and record them at `times`.

    `start` is a start, a snapshot, `particles.at(t)`, or an array of positions (n, d) or, for underdamped
    particles, of states (n, 2d), which may have a first axis of replicas.

    `dt` is the longest step. Left out, it follows the motion and keeps the step's bias below
    the sampling noise. `correction` adds the force that makes the target invariant for a finite ensemble.
    """
    check_model(model)
    if isinstance(start, np.ndarray | list | tuple | Ensemble):
        start = GivenParticles(start, model.microscopic)
    problem = replace(pose(model, start, times), model=model.microscopic)
    n, replicas = _sizes(problem, n, replicas)
    if dt is not None:
        dt = as_positive(dt, "dt")
        if (problem.times[-1] - start.time) / dt > MOST_STEPS:
            raise ValueError(f"dt = {dt:g} needs more than {MOST_STEPS:g} steps: give a longer one, or leave it out")
    if not isinstance(correction, bool | np.bool_):
        raise TypeError(f"correction must be True or False, but is {correction!r}")
    if correction and model.preconditioner.function:
        raise ValueError(
            "correction needs the derivative of L by each particle, which is known for 'covariance' but not for a "
            "function: use preconditioner='covariance', or leave correction out and use a large ensemble"
        )
    rng = generator(seed, start.time)
    _require_memory(problem, n, replicas or 1)
    if isinstance(start, GivenParticles):
        state = start.state(len(problem.axes), replicas or 1, model.temperature, rng)
    else:
        state = draw_state(problem, n, replicas or 1, rng)
    return run(problem, state, rng, dt=dt, correction=bool(correction), stacked=replicas is not None)


def generator(seed: Any, *purpose: float) -> np.random.Generator:
    """A generator that shares no numbers with those of the same `seed` and another `purpose`."""
    try:
        entropy = np.random.default_rng(seed).integers(2**63, size=2, dtype=np.uint64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"seed must be None, a whole number from 0 up, or a Generator, but is {seed!r}") from None
    return np.random.default_rng([len(purpose), *entropy.tolist(), *np.array(purpose, float).view(np.uint64).tolist()])


def draw_state(problem: Problem, n: int, replicas: int, rng: np.random.Generator) -> Array:
    """Independent draws from the start, of shape (axes, replicas, n)."""
    flat = aligned_rows(len(problem.model.microscopic.axes(problem.dim)), replicas * n)
    for at in range(0, replicas * n, DRAW):
        flat[:, at : at + DRAW] = draw(problem.parts, min(DRAW, replicas * n - at), rng).T[: len(flat)]
    return flat.reshape(-1, replicas, n)


def run(
    problem: Problem,
    state: Array,
    rng: np.random.Generator,
    *,
    dt: float | None = None,
    pace: float | None = None,
    correction: bool = False,
    stacked: bool = True,
    checked: bool = True,
) -> Particles:
    """Advance `state` through the outputs, by steps of `dt`, or else of `pace` over the rate of the motion.

    Unless they are `checked`, outputs are not searched for particles that have left the potential's domain.
    """
    model, now, frames = problem.model.microscopic, problem.start.time, []
    try:
        particles = MOTIONS[model.equation](model, state, rng.integers(2**64, dtype=np.uint64), correction)
        if isinstance(problem.start, GivenParticles) and particles.interacting:
            for mean, cov in zip(particles.mean, particles.cov, strict=True):
                model.check_can_move(mean[: problem.dim], cov[: problem.dim, : problem.dim])
        particles.check()
        clock = Clock(particles, now)
        if dt is None and pace is None:
            pace = default_pace(model, state, now, problem.times)
        for now in problem.times:
            if dt is not None:
                _fixed_steps(clock, now, dt)
            elif pace is not None:
                for span, rate in clock.segments(now):
                    particles.advance(span, math.ceil(span * rate / pace))
            if checked:
                particles.check()
            frames.append(state if now == problem.times[-1] else state.copy())
    except Diverged:
        way_out = "ask for less time" if dt is None else f"dt = {dt:g} may be too long, so leave it out"
        raise InfeasibleError(
            f"the particles diverged before t = {now:g}. The potential {model.potential} may not confine them, or may "
            f"not be finite everywhere that they go: {way_out}"
        ) from None
    return Particles(replace(problem, model=model), frames, particles.steps, correction, stacked)


def _fixed_steps(clock: Clock, end: float, dt: float) -> None:
    if end == clock.now:
        return
    steps = math.ceil((end - clock.now) / dt * (1 - 1e-12))
    dt = (end - clock.now) / steps
    if clock.now == clock.origin:
        clock.check_stable(dt)
    for done in range(0, steps, FIXED_SEGMENT):
        count = min(FIXED_SEGMENT, steps - done)
        clock.particles.advance(count * dt, count)
        clock.now = end - (steps - done - count) * dt
        clock.check_stable(dt)


def _sizes(problem: Problem, n: Any, replicas: Any) -> tuple[int, int | None]:
    start, d = problem.start, problem.dim
    replicas = None if replicas is None else as_count(replicas, "replicas")
    if isinstance(start, GivenParticles):
        rows = start.points.shape[1]
        if n is not None and as_count(n, "n") != rows:
            raise ValueError(f"n is {n}, but start holds {rows} particles: make them equal, or leave n out")
        if start.replicas and replicas not in (None, start.replicas):
            raise ValueError(f"replicas is {replicas}, but start holds {start.replicas}: leave replicas out")
        n, replicas = rows, start.replicas or replicas
    elif n is None:
        raise TypeError("n, the number of particles, is missing: give one, such as n=100_000")
    n = as_count(n, "n")
    if n <= d and problem.model.preconditioner.is_covariance:
        raise ValueError(
            f"n = {n} particles have a singular covariance in dimension {d}, so the ensemble cannot move in some "
            f"direction and never recovers: use n ≥ {d + 1}, or a constant preconditioner"
        )
    return n, replicas


def _require_memory(problem: Problem, n: int, replicas: int) -> None:
    axes, outputs = len(problem.axes), len(problem.times)
    moments = replicas * (math.ceil(n / BLOCK) + outputs + 2) * (axes + 1) * axes
    what = f"keeping {replicas * n:.3g} particles at {outputs} output(s)"
    HOST.require((outputs + 2) * axes * replicas * n + moments, what, "lower n or replicas, or ask for fewer times")
