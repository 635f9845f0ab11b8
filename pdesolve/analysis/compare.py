"""Do these particles follow this solution?"""

import textwrap
from collections.abc import Sequence
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np

from ..models.arguments import Array, as_number, time_index
from ..models.hydrodynamic import Hydrodynamic
from ..particles.simulate import generator
from ..results.snapshot import Snapshot
from ..results.solution import Solution
from .chains import BATCHES
from .flow_verdict import judge_flow
from .marginals import distance_to_sample
from .samples import PILOTS, Sample, gather, with_pilots
from .verdict import ensemble_bias, judge

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CORRELATED_ROWS = 3.0  # the variance of batch means over that of independent rows, which chance exceeds once in 1e6
SHORT_CHAIN = 20 * BATCHES  # effective draws, below which a batch may not outlast the chain's memory


def compare(
    solution: Solution | Snapshot, particles: Any, *, level: float = 0.01, seed: Any = 0, layout: str | None = None
) -> "Comparison":
    """Test particles against a solution, at every time that both hold. A right model fails at most `level` of the time.

    `particles` is what `simulate` returns, or an array of positions (n, d) or states (n, 2d). A 3-D array needs
    `layout`: "chain,draw", "draw,chain" or "replica,particle". Rows that are correlated, as those of flattened
    Markov chains are, are judged by their effective sample size. An equilibrium is compared with the last output.
    A hydrodynamic solution is tested on ρ and ρu. `seed` fixes the pilot ensembles that give the noise of interacting
    particles.
    """
    level = as_number(level, "level")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, but is {level:g}: 0.01 allows one false alarm in a hundred")
    rng = generator(seed)
    return Comparison(
        with_pilots(gather(solution, particles, layout), rng), level, getattr(solution, "crossing_time", None)
    )


class Comparison:
    """The verdict `consistent`, its `p_value` over all times, and by time how far the samples are from the solution.

    `total_variation` is taken on equal-mass bins, and averaged over the pairs of axes. `noise_floor` is what a right
    sample would give. `w1` is the Wasserstein distance on the position axis where it is largest.
    """

    def __init__(self, samples: Sequence[Sample], level: float, crossing_time: float | None = None) -> None:
        self.crossing_time = crossing_time
        self.samples, self.level, self.axes = tuple(samples), level, samples[0].snapshot.axes
        self.times = np.array([sample.time for sample in samples])
        singles, pairs = (list(combinations(range(len(self.axes)), k)) for k in (1, 2))
        cases, views = list(product(samples, singles + pairs)), len(singles + pairs)
        found: list[Any] = [judge_flow(*case) for case in cases] if samples[0].is_fluid else judge(cases)
        self.findings = [found[at : at + views] for at in range(0, len(found), views)]
        widest = [row[len(singles) :] or row for row in self.findings]
        self.total_variation = np.array([np.mean([f.total_variation for f in row]) for row in widest])
        self.noise_floor = np.array([np.mean([f.noise_floor for f in row]) for row in widest])
        self.w1 = np.array([_position_w1(sample) for sample in samples])
        # Bonferroni's correction three times over: for the marginals, the two tests and the times.
        self.p_shape = np.array([_least([f.p_shape for f in row if f.p_shape is not None]) for row in self.findings])
        self.p_moments = np.array([_least(np.concatenate([f.p_moments for f in row])) for row in self.findings])
        self.p_value = _least(np.concatenate([self.p_shape, self.p_moments]))
        self.consistent = self.p_value >= level

    def __repr__(self) -> str:
        columns = [self.times, self.total_variation, self.noise_floor, self.w1, self.p_shape, self.p_moments]
        worst, count = int(np.argmin(np.minimum(self.p_shape, self.p_moments))), len(self.times)
        first = self.samples[0]
        quantities = ("ρ and ρu over " if len(first.groups.state) > len(self.axes) else "ρ over ") * first.is_fluid
        lines = [
            f"{self._census()} against the solution, on {quantities}({', '.join(self.axes)})",
            f"{'t':>10}{'total variation':>17}{'noise floor':>13}{'W1':>11}{'p shape':>11}{'p moments':>11}",
        ]
        for i, row in enumerate(zip(*columns, strict=True)):
            if i < 5 or i >= count - 5 or i == worst:
                lines.append("{:10.5g}{:17.4f}{:13.4f}{:11.3g}{:11.2g}{:11.2g}".format(*row))
            elif not lines[-1].endswith("…"):
                lines.append(f"{'…':>10}")
        if self.consistent:
            lines.append(f"Consistent at level {self.level:g}: p = {self.p_value:.2g}.")
        else:
            lines.append(f"Inconsistent at level {self.level:g}: p = {self.p_value:.2g}. {self._culprit(worst)}")
        return "\n".join(lines + [textwrap.fill(note, 100) for note in self.notes])

    @property
    def notes(self) -> list[str]:
        """What the reader should know before trusting the verdict."""
        first, notes = self.samples[0], []
        noise = np.array([min(f.noise.min() for f in row) for row in self.findings])
        errors = np.array([sample.snapshot.error_estimate for sample in self.samples])
        if (bias := ensemble_bias(first)) > noise.min():
            notes.append(
                f"The 1/N bias of an ensemble of {first.groups.n:,} (up to about {bias:.2g} deviations) exceeds the "
                f"noise ({noise.min():.2g}), so a right model can be rejected: use larger ensembles."
            )
        if first.is_fluid:
            notes += self._fluid_notes(errors, noise)
        elif (errors > noise).any():
            at = np.argmax(errors / noise)
            notes.append(
                f"The PDE's own error ({errors[at]:.1e}) exceeds the noise ({noise[at]:.1e}), so a right model can be "
                "rejected: solve with a smaller tol."
            )
        if all(f.p_shape is None for f in self.findings[0]):
            notes.append("There are too few samples for a histogram, so only the moments were tested.")
        if first.kind == "chains":
            notes.append(
                "The draws are correlated, so the noise comes from batch means: the effective sample size is "
                f"{self.effective_size:,.0f} of {first.size:,}."
            )
            if self.effective_size < SHORT_CHAIN:
                notes.append("That is few, so the noise is uncertain and the verdict weak: run the chains longer.")
        elif not self.consistent and _rows_are_correlated(first):
            notes.append(
                "The rows were taken to be independent, but some stretches of them differ from the rest. If they are "
                "a Markov chain that seldom jumps, give draws[None] with layout='chain,draw'."
            )
        return notes

    def _fluid_notes(self, errors: Array, noise: Array) -> list[str]:
        problem, notes = self.samples[0].snapshot.problem, []
        if (errors > noise).any():
            notes.append(
                f"The PDE's own error ({errors.max():.1e} deviations in W1) exceeds the noise ({noise.min():.1e}). It "
                "was forgiven, so a smaller tol would make the test sharper."
            )
        if self.crossing_time is not None and self.crossing_time < self.times[-1]:
            notes.append(
                f"Trajectories cross at t = {self.crossing_time:.4g}. From then on the fluid describes sticky "
                "particles, while Langevin particles pass through each other."
            )
        if not self.consistent and problem is not None and isinstance(model := problem.model, Hydrodynamic):
            if model.drag != model.friction:
                notes.append(
                    f"The drag is {model.drag:g}, but that of the particles is their friction, {model.friction:g}."
                )
            if model.pressure:
                notes.append("The isothermal closure is exact only at equilibrium, and in the limit of large friction.")
        return notes

    @property
    def effective_size(self) -> float:
        """The number of independent samples that would give the noisiest moment the same noise."""
        return min(finding.effective_size for row in self.findings for finding in row)

    def plot(self, t: float | None = None) -> "Figure":
        """The histograms and their residuals at `t` (by default the last time), and the moments at all times."""
        from .figures import comparison_figure
        from .flow_figures import flow_comparison_figure

        draw = flow_comparison_figure if self.samples[0].is_fluid else comparison_figure
        return draw(self, -1 if t is None else time_index(self.times, t))

    def _census(self) -> str:
        sample = self.samples[0]
        count, n = sample.groups.count, sample.groups.n
        if sample.kind == "chains":
            return f"{count:,} chains of {n:,} draws" if count > 1 else f"{n:,} correlated draws"
        if sample.kind == "independent":
            return f"{n:,} independent samples"
        pilots = f" (noise from {PILOTS} pilot ensembles)" if sample.pilots else ""
        return f"{count:,} ensembles of " * (count > 1) + f"{n:,} interacting particles{pilots}"

    def _culprit(self, at: int) -> str:
        row = self.findings[at]
        if self.p_shape[at] < self.p_moments[at]:
            clause = min(row, key=lambda f: 1.0 if f.p_shape is None else f.p_shape).wrong_shape(self.axes)
        else:
            clause = max(finding.worst_moment(self.axes) for finding in row)[1]
        return f"At t = {self.times[at]:g} {clause}."


def _least(p_values: Array | list[float]) -> float:
    """One p-value for several tests, whatever their dependence."""
    return float(min(len(p_values) * np.min(p_values), 1.0)) if len(p_values) else 1.0


def _position_w1(sample: Sample) -> float:
    positions = range(sample.snapshot.dim or len(sample.snapshot.axes))
    return max(distance_to_sample(sample.marginal((i,)), sample.groups.state[i]) for i in positions)


def _rows_are_correlated(sample: Sample) -> bool:
    state = sample.groups.state[:, 0]
    if state.shape[1] < 10 * BATCHES:
        return False
    batches = state[:, state.shape[1] % BATCHES :].reshape(len(state), BATCHES, -1)
    scatter = batches.shape[2] * batches.mean(axis=2).var(axis=1, ddof=1)
    return bool((scatter > CORRELATED_ROWS * state.var(axis=1)).any())
