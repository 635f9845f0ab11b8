"""What `compare` is given, brought to one form: snapshots, and samples cut into groups whose scatter is their noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..mesh.cells import Cells
from ..mesh.table import Table
from ..models.arguments import Array, as_array, is_singular, time_index
from ..models.axes import position_axes
from ..models.problem import Problem
from ..particles.blocks import group_moments
from ..particles.simulate import draw_state, run
from ..results.closed_forms import EquilibriumSnapshot, GibbsSnapshot
from ..results.fluid import Flow
from ..results.particles import Ensemble, Particles
from ..results.snapshot import Snapshot
from ..results.solution import Solution
from .chains import BATCHES, batch_count, count_walkers, cut

LAYOUTS = ("chain,draw", "draw,chain", "replica,particle")
FEWEST_SAMPLES = 10
ENOUGH_CHAINS = 8  # for their scatter to say something about the noise
ENOUGH_REPLICAS = 32  # for their scatter to replace the pilots'
PILOTS, PILOT_SIZE = 48, 400
PILOT_PACE = 0.25  # only the pilots' scatter is used, so their steps may be long


@dataclass(frozen=True, eq=False)
class Groups:
    """Samples of shape (axes, groups, n)."""

    state: Array

    @property
    def count(self) -> int:
        return self.state.shape[1]

    @property
    def n(self) -> int:
        return self.state.shape[2]

    @cached_property
    def _moments(self) -> Array:
        """Indexed by `pooled` and by group: the mean, and then the flattened covariance."""
        (mean, cov), moments = (
            group_moments(self.state),
            np.empty((2, self.count, len(self.state) + 1, len(self.state))),
        )
        offsets = mean - mean.sum(axis=0) / self.count
        moments[:, :, 0], moments[0, :, 1:] = mean, cov * (self.n / max(self.n - 1, 1))
        moments[1, :, 1:] = cov + offsets[:, :, None] * offsets[:, None]
        return moments.reshape(2, self.count, -1)

    def frames(self, view: Sequence[int], pooled: bool = False) -> Array:
        """Per group, the means of the first and last axes of `view`, and their covariances 11, 12 and 22.

        Those are about the group's own mean, and unbiased, or about the `pooled` one.
        """
        i, j, axes = view[0], view[-1], len(self.state)
        return self._moments[int(pooled)].take([i, j, (i + 1) * axes + i, (i + 1) * axes + j, (j + 1) * axes + j], 1)


@dataclass(frozen=True, eq=False)
class Sample:
    """A snapshot, and samples on the same axes. Against a fluid their velocities follow, if they have any.

    `kind` is "independent", "ensembles" (independent groups, each of interacting particles) or "chains". `batches` are
    groupings whose scatter gives the noise, and `pilots` are ensembles that were run to give it.
    """

    time: float
    snapshot: Snapshot
    groups: Groups
    kind: str
    problem: Problem | None  # whose ensembles are as noisy as these
    batches: tuple[Groups, ...] = ()
    pilots: Groups | None = None
    may_stick: bool = False  # whether these can be sticky particles, which simulate's are not
    _marginals: dict[tuple[int, ...], Snapshot] = field(default_factory=dict, init=False)

    def marginal(self, view: tuple[int, ...]) -> Snapshot:
        """A table's is summed from one with an axis more, so that few of them read the whole table."""
        axes = self.snapshot.axes
        if len(view) == len(axes):
            return self.snapshot
        if view not in self._marginals:
            wider = tuple(sorted([*view, min(set(range(len(axes))) - set(view))]))
            source = self.marginal(wider) if isinstance(self.snapshot.law, Table) else self.snapshot
            self._marginals[view] = source.marginal(*(axes[i] for i in view))
        return self._marginals[view]

    @property
    def size(self) -> int:
        return self.groups.count * self.groups.n

    @property
    def witnesses(self) -> tuple[Groups, ...]:
        """The groups whose scatter is the noise."""
        return self.batches if self.pilots is None else (self.pilots,)

    @property
    def is_fluid(self) -> bool:
        return isinstance(self.snapshot, Flow) or isinstance(self.snapshot.law, Cells)


def gather(solution: Any, particles: Any, layout: Any) -> list[Sample]:
    if not isinstance(solution, Solution | Snapshot):
        raise TypeError(f"solution must be a Solution or a Snapshot, not {type(solution).__name__}")
    if layout is not None and (not isinstance(layout, str) or layout.replace(" ", "") not in LAYOUTS):
        raise ValueError(f"unknown layout {layout!r}: give one of {', '.join(map(repr, LAYOUTS))}")
    if isinstance(particles, Particles | Ensemble):
        if layout is not None:
            raise ValueError("layout describes a 3-D array, but these particles know their own: leave it out")
        return [_from_ensemble(*pair) for pair in _match_times(solution, particles)]
    if not isinstance(particles, np.ndarray | list | tuple) and not hasattr(particles, "__array__"):
        raise TypeError(f"particles must be what simulate returns, or an array, not {type(particles).__name__}")
    if isinstance(solution, Solution):
        if len(solution.times) > 1:
            raise ValueError("an array holds one time, but solution has several: compare it with solution.at(t)")
        solution = solution.at(solution.times[0])
    sample = _from_array(solution, as_array(particles, "particles"), layout and layout.replace(" ", ""))
    return [replace(sample, may_stick=True)]


def _match_times(solution: Solution | Snapshot, particles: Particles | Ensemble) -> list[tuple[Snapshot, Ensemble]]:
    frames = particles.frames if isinstance(particles, Particles) else (particles,)
    held = np.array([frame.time for frame in frames])
    if isinstance(solution, Snapshot) and solution.problem is None and solution.time == 0:  # an equilibrium
        return [(solution, frames[-1])]
    pairs, times = [], solution.times if isinstance(solution, Solution) else np.array([solution.time])
    for time in times:
        try:
            frame = frames[time_index(held, time)]
        except ValueError:
            continue
        pairs.append((solution.at(time) if isinstance(solution, Solution) else solution, frame))
    if not pairs:
        ours, theirs = (np.array2string(t, threshold=8, separator=", ") for t in (times, held))
        raise ValueError(f"solution has the times {ours} and particles {theirs}: run both to the same times")
    return pairs


def _from_ensemble(snapshot: Snapshot, ensemble: Ensemble) -> Sample:
    dim = snapshot.problem.dim if snapshot.problem else ensemble.dim
    if isinstance(snapshot, EquilibriumSnapshot | GibbsSnapshot):
        dim = snapshot.dim
    if dim == ensemble.dim and ensemble.axes == position_axes(dim) and snapshot.dim:  # overdamped particles
        snapshot = snapshot.marginal("position")
    if dim != ensemble.dim or not set(snapshot.axes) <= set(ensemble.axes):
        raise ValueError(
            f"solution has the axes {', '.join(snapshot.axes)}, but particles have dimension {ensemble.dim}: "
            "run both from the same start"
        )
    problem = snapshot.problem or ensemble.problem
    if ensemble.problem.start.time < problem.start.time:  # the particles have gathered noise for longer
        problem = replace(ensemble.problem, model=problem.model)
    kind = "ensembles" if ensemble.problem.model.preconditioner.interacting else "independent"
    return _sample(ensemble.time, snapshot, _rows(ensemble, snapshot), kind, problem)


def _rows(ensemble: Ensemble, snapshot: Snapshot) -> Array:
    """The part of the particles' state that the snapshot speaks of."""
    rows = [ensemble.axes.index(axis) for axis in (ensemble.axes if isinstance(snapshot, Flow) else snapshot.axes)]
    return ensemble.state[: len(rows)] if rows == list(range(len(rows))) else ensemble.state[rows]


def _from_array(snapshot: Snapshot, points: Array, layout: str | None) -> Sample:
    shape, d, axes = points.shape, snapshot.dim, len(snapshot.axes)
    if points.ndim == 1:
        points = points[:, None]
    if points.ndim == 3 and layout is None:
        raise ValueError(f"particles has shape {shape}: say what its axes are, with layout= one of {LAYOUTS}")
    if points.ndim != (3 if layout else 2):
        raise ValueError(
            f"particles has shape {shape}: give (n, columns), or three axes with a layout. A single chain needs none"
        )
    if points.shape[-1] == d < axes:
        snapshot = snapshot.marginal("position")
    elif points.shape[-1] != axes and not (points.shape[-1] == 2 * d and snapshot.axes == position_axes(d)):
        raise ValueError(
            f"particles has shape {shape}, so {points.shape[-1]} column(s), but solution has the axes "
            f"{', '.join(snapshot.axes)}: give a row for each sample, with a column for each position axis or for each "
            "axis. To pick the columns of a file, give read_samples their names"
        )
    points = points.swapaxes(0, 1) if layout == "draw,chain" else points.reshape(-1, *points.shape[-2:])
    kept = None if isinstance(snapshot, Flow) else len(snapshot.axes)
    state, problem = np.ascontiguousarray(np.moveaxis(points, -1, 0)[:kept]), snapshot.problem
    if np.abs(state).max() > 1e70:
        raise ValueError(f"particles holds the value {np.abs(state).max():.3g}, so its sampler has diverged")
    if layout in LAYOUTS[:2]:
        return _sample(snapshot.time, snapshot, state, "chains", None)
    if layout is None and not is_singular(snapshot.cov):
        rows, deviation = state[:, 0], np.sqrt(np.diag(snapshot.cov))
        if walkers := count_walkers((rows[: len(deviation)] - snapshot.mean[:, None]) / deviation[:, None]):
            if rows.shape[1] < walkers * (3 if walkers >= ENOUGH_CHAINS else BATCHES):
                walkers = 1
            state = rows[:, rows.shape[1] % walkers :].reshape(len(rows), -1, walkers).swapaxes(1, 2)
            return _sample(snapshot.time, snapshot, np.ascontiguousarray(state), "chains", None)
    interacting = problem.model.preconditioner.interacting if problem else state.shape[1] >= ENOUGH_REPLICAS
    return _sample(snapshot.time, snapshot, state, "ensembles" if interacting else "independent", problem)


def _sample(time: float, snapshot: Snapshot, state: Array, kind: str, problem: Problem | None) -> Sample:
    axes, count, n = state.shape
    if is_singular(snapshot.cov):
        raise ValueError(f"solution has no density at t = {time:g}, as its covariance is singular: leave that time out")
    if count * n < FEWEST_SAMPLES:
        raise ValueError(f"particles holds {count * n} sample(s), and a verdict needs at least {FEWEST_SAMPLES}")
    if kind == "independent" or (kind == "ensembles" and n == 1):
        return Sample(time, snapshot, Groups(state.reshape(axes, 1, -1)), "independent", None)
    groups = Groups(state)
    if kind == "ensembles" and count >= ENOUGH_REPLICAS:
        return Sample(time, snapshot, groups, kind, None, (groups,))
    if kind == "ensembles":
        return Sample(time, snapshot, groups, kind, problem)
    # Chains that interact are right in batches of draws, and chains that mix slowly are right one by one.
    batches = [groups] if count >= ENOUGH_CHAINS else []
    if n >= BATCHES:
        batches.append(Groups(cut(state, batch_count(state))))
    if not batches:
        raise ValueError(
            f"particles holds {count} chain(s) of {n} draws, and their noise needs {BATCHES} draws or "
            f"{ENOUGH_CHAINS} chains: run them longer, or check the layout"
        )
    return Sample(time, snapshot, groups, kind, None, tuple(batches))


def with_pilots(samples: list[Sample], rng: np.random.Generator) -> list[Sample]:
    """The samples, each with pilot ensembles at its time if its particles interact and are too few ensembles."""
    problem = samples[0].problem
    if problem is None or not problem.model.preconditioner.interacting:
        return samples
    n = max(min(samples[0].groups.n, PILOT_SIZE), problem.dim + 1)
    problem = replace(problem, model=problem.model.microscopic, times=np.array([sample.time for sample in samples]))
    frames = run(problem, draw_state(problem, n, PILOTS, rng), rng, pace=PILOT_PACE, checked=False).frames
    return [
        replace(sample, pilots=Groups(_rows(frame, sample.snapshot)[: len(sample.groups.state)]))
        for sample, frame in zip(samples, frames, strict=True)
    ]
