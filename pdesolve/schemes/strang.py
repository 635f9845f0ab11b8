"""The compiled loop of Strang steps: drift, relax and kick, drift.

A run of n steps has the stages 0 … 2n. The even ones are drifts, of half a step at each end, and the odd ones act on
the velocity. The loop can stop after any stage, for what only Python can supply: a user's L, or ∇U under a moving box.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from ..mesh.homes import Indices
from ..mesh.monomials import take_moments
from ..models.arguments import Array
from ..models.preconditioners import covariance_drift
from .lines import Relaxation
from .roughness import sampled_differences
from .sweeps import Pass, move_blocks, move_blocks_in_threads

DRIFT_SUBSTEPS = 3  # of the ODE for M, whose error has odd powers of dt, which extrapolation neither sees nor cancels

_inner = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)  # which are slow to compile
_inlined = njit(cache=True, error_model="numpy", inline="always")


class Layout(NamedTuple):
    """What stays the same for a grid. Terms are the monomials of degree up to 2, by cell, from the box's middle."""

    drift: Pass
    kick: Pass
    position_terms: Array
    velocity_terms: Array
    moment_indices: Indices
    shape: Indices
    widths: Array
    binomials: Array  # of the differences that measure roughness
    floor: float  # values below this may stay in place
    threads: int
    follow: bool  # whether the box moves with the mean
    is_covariance: bool  # whether L is the ensemble's; any other M and L are given


class Flight(NamedTuple):
    """One run. Its arrays are updated in place."""

    steps: int
    dt: float
    decay: float
    impulse: float
    relaxation: Relaxation
    still: Relaxation  # the empty matrix, for drifts
    landing: Array  # where the middle of a box that follows must end; empty if anywhere
    anchor: Array  # the mean's place in a box that follows
    centre: Array  # the middle of the box
    offset: Array  # the mean, from there
    cov: Array
    masses: Array  # by position
    gradient: Array  # (d, positions)
    M: Array  # per unit of time
    L: Array
    reach: Array  # by axis, the largest shift in cells
    roughness: Array  # (steps + 1, axes), or empty if it is not measured


@_inner
def _drift_shifts(layout: Layout, run: Flight, step: int) -> Array:
    """x += M v, in cells, by axis and velocity."""
    d, dt = len(run.L), run.dt if 0 < step < run.steps else run.dt / 2
    M, centre, velocities = run.M, run.centre, layout.velocity_terms
    if layout.is_covariance:
        whole, L = covariance_drift(run.offset, run.cov, dt, DRIFT_SUBSTEPS)
        for i in range(d):
            for j in range(d):
                M[i, j], run.L[i, j] = whole[i, j] / dt, L[i, j]
    shifts = np.zeros((d, velocities.shape[1]))
    for i in range(d):
        moved, mean = centre[i], run.offset[i]
        for j in range(d):
            moved, mean = moved + dt * M[i, j] * centre[d + j], mean + dt * M[i, j] * run.offset[d + j]
            for cell in range(shifts.shape[1]):
                shifts[i, cell] += dt * M[i, j] * velocities[1 + j, cell]
        _recentre(layout, run, i, moved, mean, step == run.steps, shifts[i])
    return shifts


@_inner
def _kick_shifts(layout: Layout, run: Flight, step: int) -> Array:
    """v −= Lᵀ∇U (1 − e^{−γ dt})/γ, in cells. The matrix before it contracts towards the box's middle, not v = 0."""
    d = len(run.L)
    shifts = np.zeros((d, len(run.masses)))
    for i in range(d):
        push = mass = 0.0
        for cell in range(shifts.shape[1]):
            for j in range(d):
                shifts[i, cell] -= run.impulse * run.L[j, i] * run.gradient[j, cell]
            push, mass = push + shifts[i, cell] * run.masses[cell], mass + run.masses[cell]
        moved, mean = run.decay * run.centre[d + i], run.decay * run.offset[d + i] + push / mass
        _recentre(layout, run, d + i, moved, mean, step == run.steps - 1, shifts[i])
    return shifts


@_inner
def _recentre(layout: Layout, run: Flight, axis: int, moved: float, mean: float, is_last: bool, shifts: Array) -> None:
    """Place the box, whose contents' middle has gone to `moved` and their mean to `mean` beyond it."""
    if layout.follow:
        run.centre[axis] = run.landing[axis] if is_last and len(run.landing) else moved + mean - run.anchor[axis]
    for cell in range(len(shifts)):
        shifts[cell] = (shifts[cell] + moved - run.centre[axis]) / layout.widths[axis]
        if not math.isfinite(shifts[cell]):
            raise FloatingPointError("a step moved the density by an infinite distance")
        run.reach[axis] = max(run.reach[axis], abs(shifts[cell]))


@_inlined
def stage_shifts(layout: Layout, run: Flight, stage: int) -> Array:
    return _kick_shifts(layout, run, stage // 2) if stage % 2 else _drift_shifts(layout, run, stage // 2)


@_inlined
def note_sums(layout: Layout, run: Flight, sums: Array) -> None:
    """Take the moments after a kick from `sums[position, q]`, the sums of each velocity block against the terms."""
    take_moments(layout.position_terms, layout.moment_indices, sums, run.offset, run.cov)
    for p in range(len(sums)):
        run.masses[p] = sums[p, 0]


@njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
def advance(f: Array, layout: Layout, run: Flight, begin: int, end: int, threads: int | None) -> None:
    """Take the flat density `f`, which this process holds whole, through the stages from `begin` up to `end`.

    With `threads` None there is one, and Numba leaves out the threaded kernel, which makes a first small run quicker.
    """
    for stage in range(begin, end):
        step, is_kick = stage // 2, stage % 2 == 1
        plan, matrix = (layout.kick, run.relaxation) if is_kick else (layout.drift, run.still)
        shifts = stage_shifts(layout, run, stage)
        if threads is None:
            move_blocks(f, plan, matrix, shifts, layout.floor, np.int64(0), np.int64(1))
        else:
            move_blocks_in_threads(f, plan, matrix, shifts, layout.floor, threads)
        if is_kick and len(plan.terms):
            note_sums(layout, run, plan.sums)
        elif not is_kick and len(run.roughness):
            sampled_differences(f, layout.shape, layout.binomials, step, run.roughness[step])
