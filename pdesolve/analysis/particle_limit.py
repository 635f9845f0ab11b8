"""Propagation of chaos, measured: how an ensemble's averages tend to the PDE's as it grows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InfeasibleError
from ..models.arguments import Array, as_count, as_number, as_vector
from ..models.dynamics import Dynamics
from ..models.fields import Field, FieldLike
from ..models.problem import Problem, pose
from ..models.starts import Start
from ..particles.simulate import draw_state, generator, run, simulate
from ..particles.steps import SMALLEST_SAMPLE, default_pace
from ..results.studies import PARTICLE_ORDER, ParticleLimit
from ..solver.solve import solve
from .references import exact_or_none
from .workers import as_executor, share_out

JOB = 2**16  # particles in one task: more pay less overhead, and fewer spread over more workers
LIMIT_TOL = {1: 1e-6, 2: 1e-4, 3: 1e-2}  # by dimension; an average is far more accurate than the density
LARGE_ENSEMBLES = 32  # that share the particles of the largest size in the study of the step, to leave no 1/N bias
LEAST_PARTICLES = 2**17  # in that study: with fewer, only steps too long to show the order stand out
GROSS_BIAS = 0.12  # of the observable's deviation: a default step that errs by more says nothing of the order
LADDER = 16 / 2 ** (np.arange(6) / 2.5)  # steps in that study, over the one whose bias is below the noise


@dataclass(frozen=True)
class Job:
    """Some replicas of one size. With a `dt` that `may_diverge`, divergence is a finding and not a fault."""

    problem: Problem
    observable: Field
    n: int
    replicas: int
    correction: bool
    dt: float | None
    pace: float | None
    seed: np.random.SeedSequence
    may_diverge: bool = False


def particle_limit(
    model: Dynamics,
    start: Start,
    time: float,
    *,
    sizes: Sequence[int],
    replicas: int | Sequence[int],
    observable: FieldLike | None = None,
    correction: bool = False,
    dt: float | None = None,
    steps: Sequence[float] | None = None,
    seed: Any = None,
    executor: Any = None,
) -> ParticleLimit:
    """Run `replicas` ensembles of each of `sizes` to `time`, and fit how their averages approach the PDE's.

    `observable` is by default the square of x1 about the PDE's mean. The bias falls faster than the noise, so it takes
    small ensembles and many replicas: `replicas` may hold a number for each size. `dt` is the particles' step, and is
    by default short enough for its bias to stay below the noise. `steps` are those at which that bias is measured, and
    an empty list leaves it out. An `executor` from `concurrent.futures`, or a Dask client, shares out the replicas,
    and changes no number.
    """
    problem = pose(model, start, as_number(time, "time"))
    if (span := problem.times[0] - start.time) == 0:
        raise ValueError(f"time must be after the start, which is at t = {start.time:g}")
    sizes, counts = _check_sizes(sizes, replicas)
    if steps is not None and len(np.atleast_1d(steps)) and (as_vector(steps, "steps") <= 0).any():
        raise ValueError(f"steps must be positive time steps, but is {steps!r}")
    executor = as_executor(executor)
    seeds = np.random.SeedSequence(generator(seed).integers(2**63, size=2).tolist())
    field = None if observable is None else Field(observable, "observable")
    # No time passes in this run, which refuses what simulate would.
    template = simulate(model, start, start.time, sizes[0], dt=dt, correction=correction, seed=0)
    field, limit, limit_error = _limit(problem, field)

    moving, most = replace(template.problem, times=problem.times), int(max(sizes * counts))
    trial = draw_state(moving, SMALLEST_SAMPLE, 1, np.random.default_rng(0))
    trial_pace = default_pace(moving.model, trial, start.time, moving.times)

    def pace(particles: int) -> float:
        return trial_pace * min(SMALLEST_SAMPLE / particles, 1) ** (0.5 / PARTICLE_ORDER)

    base = Job(moving, field, 0, 0, bool(correction), dt, None if dt else pace(most), seeds)
    by_size = _measure([replace(base, n=n, replicas=r) for n, r in zip(sizes, counts, strict=True)], executor)

    most, largest_bias = max(most, LEAST_PARTICLES), math.inf
    if steps is None:
        fine = run(moving, trial[..., :1024].copy(), np.random.default_rng(0), pace=pace(most)).steps
        steps = list(span / (LADDER[0] / LADDER * max(fine / LADDER[0], 1)).round())
        largest_bias = GROSS_BIAS * by_size[-1][2] * math.sqrt(sizes[-1])
    steps = list(span / np.unique(np.ceil(span / np.atleast_1d(steps) * (1 - 1e-12))))
    large = replace(base, n=most // LARGE_ENSEMBLES, replicas=LARGE_ENSEMBLES, pace=None, may_diverge=True)
    by_step = _measure([replace(large, dt=step) for step in steps], executor)
    sound = [(step, *row) for step, row in zip(steps, by_step, strict=True) if abs(row[0] - limit) < largest_bias]
    step_rows = np.reshape(sound, (-1, 6)).T

    mean, noise, deviation, deviation_noise, taken = np.transpose(by_size)
    return ParticleLimit(
        model=repr(model),
        time=problem.times[0],
        observable=field,
        correction=correction,
        limit=limit,
        limit_error=limit_error,
        sizes=sizes,
        replicas=counts,
        fluctuation=deviation,
        fluctuation_noise=deviation_noise,
        bias=mean - limit,
        bias_noise=noise,
        dt=span / taken,
        steps=step_rows[0],
        step_bias=step_rows[1] - limit,
        step_noise=step_rows[2],
    )


def _check_sizes(sizes: Any, replicas: Any) -> tuple[Any, Any]:
    sizes = np.array([as_count(size, "sizes") for size in as_vector(sizes, "sizes").tolist()])
    if len(sizes) < 2 or (np.diff(sizes) <= 0).any():
        raise ValueError(f"sizes must be two or more increasing numbers, such as [8, 16, 32, 64], but is {sizes}")
    counts = [as_count(count, "replicas", 2) for count in as_vector(replicas, "replicas").tolist()]
    if len(counts) not in (1, len(sizes)):
        raise ValueError(f"replicas has {len(counts)} entries and sizes {len(sizes)}: give one number, or one for each")
    return sizes, np.resize(counts, len(sizes))


def _limit(problem: Problem, field: Field | None) -> tuple[Field, float, float]:
    """The observable, its mean under the PDE, and the error of that."""
    model, start, time = problem.model, problem.start, problem.times[0]
    if field is not None:
        field(problem.axes, list(np.ones((len(problem.axes), 3))))  # refuses other axes, and a wrong shape
    solution = exact_or_none(model, start, time)
    if solution is None:
        # A hydrodynamic run relaxes its default tolerance at a shock, and no tolerance that it is given.
        tol = None if model.equation == "hydrodynamic" else LIMIT_TOL.get(problem.dim)
        solution = solve(model, start, time, tol=tol)
    snapshot = solution.at(time)
    if field is None:
        mean, deviation = snapshot.mean[0], math.sqrt(snapshot.cov[0, 0]) or 1.0
        origin = round(float(mean), 2 - math.floor(math.log10(deviation)))
        field = Field(f"(x1 {'-' if origin > 0 else '+'} {abs(origin)})^2" if origin else "x1^2", "observable")
    limit = snapshot.expect(field)
    square = snapshot.expect(lambda *z: (field(snapshot.axes, z) - limit) ** 2) if snapshot.error_estimate else 0.0
    return field, limit, snapshot.error_estimate * math.sqrt(max(square, 0))


def _measure(wholes: list[Job], executor: Any) -> list[Array]:
    """For each job, the statistics of its replicas. How it is cut and seeded does not depend on the executor."""
    groups = []
    for whole in wholes:
        parts = min(math.ceil(whole.n * whole.replicas / JOB), whole.replicas)
        shares = np.diff(np.linspace(0, whole.replicas, parts + 1).round().astype(int)).tolist()
        groups.append(
            [replace(whole, replicas=r, seed=s) for r, s in zip(shares, whole.seed.spawn(parts), strict=True)]
        )
    jobs = [job for group in groups for job in group]
    results = iter(share_out(_work, jobs, executor))
    return [_statistics(next(results) for _ in group) for group in groups]


def _work(job: Job) -> tuple[Array, int]:
    """Each replica's average, and the steps taken."""
    rng = np.random.default_rng(job.seed)
    state = draw_state(job.problem, int(job.n), job.replicas, rng)
    try:
        particles = run(job.problem, state, rng, dt=job.dt, pace=job.pace, correction=job.correction)
    except InfeasibleError:
        if job.may_diverge:
            return np.full(job.replicas, np.nan), 0
        raise
    values = job.observable(particles.axes, list(particles.frames[0].state.reshape(len(particles.axes), -1)))
    if not (job.may_diverge or np.isfinite(values).all()):
        raise ValueError(f"observable {job.observable} is not finite at some particle: give one that is")
    return values.reshape(job.replicas, -1).mean(axis=1), particles.steps


def _statistics(results: Iterable[tuple[Array, int]]) -> Array:
    """The mean and the deviation of the averages, each followed by its standard error, and the mean count of steps."""
    parts, steps = zip(*results, strict=True)
    averages = np.concatenate(parts)
    count, deviation = len(averages), averages.std(ddof=1)
    kurtosis = np.mean(((averages - averages.mean()) / (deviation or 1.0)) ** 4)
    spread = deviation * np.sqrt((np.maximum(kurtosis, 3) - 1) / (4 * (count - 1)))
    return np.array([averages.mean(), deviation / math.sqrt(count), deviation, spread, np.mean(steps)])
