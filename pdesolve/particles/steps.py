"""How long a step may be.

A step is `pace / rate`. The rate is that of the fastest motion, read from a few particles as the run goes. The bias is
then C · pace² deviations, and C is measured beforehand on two small runs that share their noise.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import InfeasibleError
from ..models.arguments import Array
from ..models.dynamics import Dynamics
from .kinetic import KineticParticles
from .motion import Diverged, Motion, check_points
from .overdamped import OverdampedParticles

BIAS_SHARE = 0.3  # of the sampling noise
SMALLEST_SAMPLE = 10_000  # a smaller run gets the step of this size, since it may be averaged over time
PROBES = 256  # particles on which the rate is read
TRIAL_SIZE = 1024  # particles that measure C: their noise makes it too large, never too small
TRIAL_PACE = 1 / 3
TRIAL_STEPS = 1500  # after which the trial stops, and its bias is extrapolated
LARGEST_CONSTANT = 1e4  # where a cold law focuses there is no spread to measure the bias by
# A reading of the rate may look OVERREACH over that rate ahead. Growing by as much would repeat every other reading.
OVERREACH, GROWTH = 1.5, 1.35
MOST_STEPS = 1e10
UNSTABLE = 2.0  # frequency × step, from which the splitting amplifies an oscillation

MOTIONS: dict[str, Any] = {"kinetic": KineticParticles, "overdamped": OverdampedParticles}


class Clock:
    """Cuts the time into segments, over each of which the rate changes little."""

    def __init__(self, particles: Motion, now: float) -> None:
        self.particles, self.model, self.origin, self.now = particles, particles.model, now, now
        self.horizon, self.widest = math.inf, 0.0
        _, ensembles, n = particles.state.shape
        self.rng = np.random.default_rng(0)
        picks = np.sort(self.rng.choice(ensembles * n, min(PROBES, ensembles * n), replace=False))
        self.picks = np.resize(picks, PROBES)
        self.outermost: tuple[int, Any] = -1, None  # with the step at which they were found
        self.jitter = self.rng.standard_normal((particles.dim, PROBES))

    def segments(self, end: float) -> Iterator[tuple[float, float]]:
        """(span, rate) for each segment up to the output `end`. The caller advances the particles in between."""
        while self.now < end:
            left = end - self.now
            self.horizon = min(GROWTH * self.horizon, end - self.origin)
            while (frequency := self.frequency(self.horizon)) * self.horizon > OVERREACH:
                self.horizon = max(1 / frequency, self.horizon / 4)
                self._check_progress(left, 1 / self.horizon)
            if frequency * self.horizon > 1:
                self.horizon = 1 / frequency
            rate = math.hypot(frequency, self.particles.damping, 1 / (end - self.origin))
            self._check_progress(left, rate)
            count = math.ceil(left / self.horizon)
            yield left / count, rate
            self.now = end if count == 1 else self.now + left / count

    def _check_progress(self, left: float, rate: float) -> None:
        if left * rate > MOST_STEPS or self.now + 1 / rate == self.now:
            raise InfeasibleError(
                f"at t = {self.now:.6g} the particles move on a time scale of {1 / rate:.1e}, so the run would never "
                "end. Either they blow up, because the potential does not confine, or the problem is too stiff: "
                "ask for less time, lower any friction, or use a preconditioner that matches the potential"
            )

    def check_stable(self, dt: float) -> None:
        """Refuse a given step that the motion outruns."""
        frequency = min(self._oscillation(dt / 16), self._oscillation(16 * dt))  # a kink is stiff only close up
        if frequency * dt > UNSTABLE:
            raise InfeasibleError(
                f"dt = {dt:g} is unstable: at t = {self.now:g} the particles move at the rate "
                f"{frequency:.3g}, and diverge. Leave dt out, or give one well below {UNSTABLE / frequency:.2g}"
            )

    def frequency(self, horizon: float) -> float:
        """How fast the force and L change, on the way that the particles go in the time `horizon`."""
        frequency = self._oscillation(horizon)
        if not self.particles.interacting or frequency * horizon > 4:
            return frequency
        return math.hypot(frequency, self.particles.reshaping(horizon))

    def _oscillation(self, horizon: float) -> float:
        """The rate from the largest eigenvalue of Lᵀ∇²U L, by secants and power iteration, averaged over the probes."""
        particles, d, potential = self.particles, self.particles.dim, self.model.potential
        picks, jitter = self.picks, self.jitter
        if particles.outlier_share:
            picks = np.concatenate([picks, self._outermost()])
            jitter = np.hstack([jitter, np.resize(jitter.T, (2 * d, d)).T])
        probes = particles.flat[:, picks]
        check_points(self.model, probes, d)
        x, L = probes[:d], particles.preconditioners[picks // particles.state.shape[2]]
        spread = x[:, :PROBES].std(axis=1)
        self.widest = max(self.widest, float(np.linalg.norm(spread)))
        way, impulse = particles.flight(probes, jitter, horizon)
        length = np.maximum(spread, 1e-5 * np.abs(x).max(axis=1))
        particles.length = np.where(length > 0, length, np.einsum("pij,jp->ip", L, way).std(axis=1) + 1e-100)

        def force(points: Array) -> Array:
            return -np.einsum("pji,jp->ip", L, potential.gradient(*points, scale=particles.length))

        with np.errstate(all="ignore"):
            here = force(x)
            if not np.isfinite(here).all():
                raise InfeasibleError(potential.not_finite(x[:, np.argmin(np.isfinite(here).all(axis=0))]))
            way += impulse * here
            # At a kink, a secant that shrinks with the step would shrink the step for ever.
            least = (1e-2 * np.linalg.norm(spread) + 1e-4 * self.widest) / np.sqrt((L * L).sum(axis=(1, 2)))
            size = np.maximum(np.sqrt((way * way).sum(axis=0)), least)
            way, stiffness = way + 1e-3 * size * jitter, np.zeros(len(picks))
            for _ in range(min(d, 3)):
                way *= size / np.sqrt((way * way).sum(axis=0))
                way = force(x + np.einsum("pij,jp->ip", L, way)) - here
                stiffness = np.fmax(stiffness, np.sqrt((way * way).sum(axis=0)) / size)
            stiffness = np.minimum(stiffness, 1e100)
            typical = np.sqrt(np.mean(stiffness[:PROBES] ** 2))
            return float(max(typical, particles.outlier_share * stiffness[PROBES:].max(initial=0)) ** particles.power)

    def _outermost(self) -> Array:
        if self.outermost[0] != self.particles.steps:
            flat = self.particles.flat
            self.outermost = self.particles.steps, np.append(flat.argmin(axis=1), flat.argmax(axis=1))
        return self.outermost[1]


def default_pace(model: Dynamics, state: Array, start: float, times: Array) -> float:
    """The pace at which the bias of the means and covariances is `BIAS_SHARE` of their noise, at every output."""
    flat = state.reshape(len(state), -1)
    rng = np.random.default_rng(0)
    sample = flat[:, np.resize(rng.choice(flat.shape[1], min(TRIAL_SIZE, flat.shape[1]), replace=False), TRIAL_SIZE)]
    constant, least = LARGEST_CONSTANT, MOTIONS[model.equation].least_constant
    for pace in TRIAL_PACE / 4.0 ** np.arange(3):
        try:
            bias = _trial_bias(model, sample, start, times, pace)
        except (Diverged, InfeasibleError):  # the run itself will say why, if shorter steps do not help
            constant = least * (TRIAL_PACE / pace) ** 2
            continue
        constant = bias / pace**2
        if bias < 0.5:  # beyond that it no longer grows like pace²
            break
    constant = min(max(constant, least), LARGEST_CONSTANT)  # a trial may meet a zero of the bias by chance
    return math.sqrt(BIAS_SHARE / math.sqrt(max(flat.shape[1], SMALLEST_SAMPLE)) / constant)


def _trial_bias(model: Dynamics, sample: Array, start: float, times: Array, pace: float) -> float:
    """The largest bias at this pace, from the difference to a run on the same path with half the step."""
    coarse, fine = (MOTIONS[model.equation](model, sample[:, None].copy(), np.uint64(0)) for _ in range(2))
    clock, bias = Clock(fine, start), 0.0
    for end in times[times > start]:
        for span, rate in clock.segments(end):
            steps = math.ceil(span * rate / pace)
            coarse.length = fine.length
            coarse.advance(span, steps, draws=2)
            fine.advance(span, 2 * steps, draws=1)
            # Shortening the steps to fit a segment must not flatter the pace.
            shortened = min((steps * pace / (span * rate)) ** 2, 4.0)
            if fine.steps * pace / TRIAL_PACE > 2 * TRIAL_STEPS:  # errors of phase add up until friction erases them
                memory = min(times[-1] - start, fine.memory)
                growth = max(memory / (clock.now + span - start), 1.0)
                return max(bias, shortened * growth * _gap(coarse, fine, sample))
        bias = max(bias, shortened * _gap(coarse, fine, sample))
    return bias


def _gap(coarse: Motion, fine: Motion, sample: Array) -> float:
    """The coarse run's bias, in units of what one particle adds to the noise of each mean and covariance."""
    coarse.check()
    fine.check()
    a, b = coarse.state[:, 0], fine.state[:, 0]
    travelled = np.abs(b - sample).mean(axis=1)
    spread = b.std(axis=1)
    unit = np.where(spread > 1e-9 * travelled, spread, travelled) + 1e-14 * np.abs(b).max(axis=1) + 1e-300
    a, b = ((z - b.mean(axis=1, keepdims=True)) / unit[:, None] for z in (a, b))
    scatter = np.maximum(np.sqrt((b * b) @ (b * b).T / b.shape[1]), 1.0)
    return 4 / 3 * max(np.abs(a.mean(axis=1)).max(), (np.abs(np.cov(a) - np.cov(b)) / scatter).max())
