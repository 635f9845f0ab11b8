"""The figure of a comparison with a fluid."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..results.figures import label, panels
from ..results.fluid import Flow
from .figures import BAND, COLOURS, LEGEND, noise_band, set_titles, total_variation_panel
from .samples import Sample

if TYPE_CHECKING:
    from .compare import Comparison

LINE_BINS = 400


def flow_comparison_figure(comparison: "Comparison", at: int) -> Figure:
    """Above, ρ and ρu along the first axis at one time. Below, if there are several times, the moments at all."""
    sample, fluid = comparison.samples[at], comparison.samples[at].snapshot
    found: Any = comparison.findings[at][0]
    name, in_time, rows = label(fluid.axes[0], fluid.dim), len(comparison.times) > 1, min(len(found.excess), 2)
    figure, grid = panels(1 + in_time, 3 if in_time or rows > 1 else 2)
    top = grid[0]
    for row, quantity in enumerate(
        [r"density $\rho$", r"momentum $\rho u$" if fluid.dim == 1 else r"momentum $\rho u_1$"][:rows]
    ):
        _profile(top[row], sample, row)
        top[row].set(xlabel=name, ylabel=quantity, title=f"{quantity.split()[0].capitalize()}, $t$ = {sample.time:g}")
        marks = {"color": COLOURS[row], "markersize": 4, "label": quantity.split(" ", 1)[1]}
        top[rows].plot(found.knots[0], found.scores[row, : found.tents], "os"[row], **marks)
    top[0].legend(**LEGEND)
    top[rows].set(xlabel=name, xlim=top[0].get_xlim(), title="Residuals beyond the PDE's error")
    top[rows].legend(**LEGEND)
    noise_band(top[rows])
    if in_time:
        _moments(grid[1], comparison, name)
        if rows == 1:
            total_variation_panel(top[2], comparison)
    set_titles(figure, grid, comparison, sample)
    return figure


def _profile(panel: Axes, sample: Sample, row: int) -> None:
    fluid, state = sample.snapshot, sample.groups.state
    ends = np.concatenate([fluid.law.support(5e-4)[0], np.quantile(state[0], [5e-4, 1 - 5e-4])])
    low, high = ends.min() - 0.03 * np.ptp(ends), ends.max() + 0.03 * np.ptp(ends)
    count = int(np.clip(2 * sample.size ** (1 / 3), 8, 60))
    sums, edges = np.histogram(state[0], count, (low, high), weights=state[len(fluid.axes)] if row else None)
    panel.stairs(
        sums / sample.size / np.diff(edges), edges, fill=True, color=COLOURS[row], alpha=0.35, label="particles"
    )
    # A point mass has no height but that of the bin that holds it.
    cuts = np.linspace(low, high, LINE_BINS + 1) if fluid.law.detail[0] else edges
    whole = [cuts, *[np.array([-np.inf, np.inf])] * (len(fluid.axes) - 1)]
    totals = fluid.bin_momenta(whole)[0] if row and isinstance(fluid, Flow) else fluid.bin_masses(whole)
    panel.stairs(totals.ravel() / np.diff(cuts), cuts, baseline=None, color="black", linewidth=1.2, label="PDE")
    panel.set_xlim(low, high)


def _moments(row: list[Axes], comparison: "Comparison", name: str) -> None:
    found: list[Any] = [findings[0] for findings in comparison.findings]
    times, has_velocity = comparison.times, len(found[0].excess) > 1
    mean, variance = np.array([(s.snapshot.mean[0], s.snapshot.cov[0, 0]) for s in comparison.samples]).T
    curves = [(f"mean {name}", 0, (0, -2), mean, np.sqrt(variance)), (f"variance {name}", 1, (0, -1), 0, variance)]
    curves += [("mean $u$", 0, (1, -3), 0, 1)] * has_velocity
    for colour, marker, (text, panel, index, origin, unit) in zip(COLOURS[::2], "os^", curves, strict=False):
        solved, excess, errors = np.array([[a[index] for a in (f.expected, f.excess, f.errors)] for f in found]).T
        solved, excess, errors = origin + unit * solved, unit * excess, BAND * unit * errors
        row[panel].fill_between(times, solved - errors, solved + errors, color=colour, alpha=0.25, lw=0)
        row[panel].plot(times, solved, "-" if len(times) > 5 else ":", color=colour, linewidth=1, label=text)
        row[panel].plot(times, solved + excess, marker, color=colour, markersize=4)
        row[2].plot(times, [f.scores[index] for f in found], marker, color=colour, markersize=4, label=text)
    for panel_axes, moment in zip(row, ("mean", "variance"), strict=False):
        panel_axes.set(xlabel="$t$", ylabel=moment, title=f"{moment.capitalize()}: PDE (line), particles")
    row[0].legend(**LEGEND)
    row[2].set(xlabel="$t$", title=f"Differences, with ±{BAND:g} standard errors")
    row[2].legend(**LEGEND)
    noise_band(row[2])
