"""The figure of a comparison."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ..models.arguments import Array
from ..results.figures import COLOUR_MAP, label, panels, raster
from .samples import Sample
from .verdict import Finding

if TYPE_CHECKING:
    from .compare import Comparison

BAND = 2.0  # standard errors
RESIDUAL_RANGE = 4.0
CONTOURS = np.array([0.01, 0.1, 0.3, 0.55, 0.8])  # of the peak
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # safe for colour blindness
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}


def comparison_figure(comparison: "Comparison", at: int) -> Figure:
    """Above, the histograms and residuals at one time. Below, if there are several times, the moments at all."""
    sample, findings = comparison.samples[at], comparison.findings[at]
    names = [label(axis, sample.snapshot.dim) for axis in comparison.axes]
    pairs = findings[len(names) :]
    in_time = len(comparison.times) > 1
    figure, rows = panels(1 + in_time, 3 if pairs or in_time else 2)
    top, when = rows[0], f"$t$ = {sample.time:g}"
    _histogram(top[0], sample, findings[0], names)
    top[0].set_title(f"Marginal density, {when}")
    if pairs:
        _plane(top[1], sample, pairs[0], names)
        _plane_residuals(top[2], pairs[0], names)
        top[2].set(xlim=top[1].get_xlim(), ylim=top[1].get_ylim(), title="Residuals in equal-mass bins")
        top[1].set_title("Particles, with PDE contours")
    else:
        _line_residuals(top[1], findings[0], names)
        top[1].set(xlim=top[0].get_xlim(), title="Residuals in equal-mass bins")
        if in_time:
            total_variation_panel(top[2], comparison)
    if in_time:
        _moments(rows[1], comparison, names)
    set_titles(figure, rows, comparison, sample)
    return figure


def set_titles(figure: Figure, rows: Any, comparison: "Comparison", sample: Sample) -> None:
    verdict = "consistent" if comparison.consistent else "inconsistent"
    figure.suptitle(f"{sample.size:,} particles against the PDE: {verdict} ($p$ = {comparison.p_value:.2g})")
    for letter, panel in zip("abcdef", rows.flat, strict=False):
        panel.set_title(f"({letter}) {panel.get_title()}", loc="left", fontsize="medium")
        panel.set_title("")


def _heights(sample: Sample, finding: Finding, lines: list[Array], count: int) -> tuple[Array, list[Array]]:
    """A histogram over the range of `lines`, as a density of the whole sample."""
    points = sample.groups.state[list(finding.view)].reshape(len(lines), -1).T
    counts, edges = np.histogramdd(points, count, [(line[0], line[-1]) for line in lines])
    return counts / sample.size / np.prod([cuts[1] - cuts[0] for cuts in edges]), list(edges)


def _histogram(panel: Axes, sample: Sample, finding: Finding, names: list[str]) -> None:
    lines, density = raster(finding.bins.snapshot)
    heights, (edges,) = _heights(sample, finding, lines, int(np.clip(2 * sample.size ** (1 / 3), 8, 60)))
    panel.stairs(heights, edges, fill=True, color=COLOURS[0], alpha=0.35, label="particles")
    panel.plot(lines[0], density, color="black", linewidth=1.2, label="PDE")
    panel.set(
        xlabel=names[0], ylabel="density", xlim=edges[[0, -1]], ylim=(0, 1.25 * max(density.max(), heights.max()))
    )
    panel.legend(loc="upper right", **LEGEND)


def _plane(panel: Axes, sample: Sample, finding: Finding, names: list[str]) -> None:
    lines, density = raster(finding.bins.snapshot)
    heights, edges = _heights(sample, finding, lines, int(np.clip(3 * sample.size**0.25, 8, 60)))
    image = panel.pcolormesh(*edges, heights.T, cmap=COLOUR_MAP, vmin=0, rasterized=True)
    panel.contour(*lines, density.T, CONTOURS * density.max(), colors="white", linewidths=0.7)
    panel.set(xlabel=names[finding.view[0]], ylabel=names[finding.view[1]])
    panel.figure.colorbar(image, ax=panel, label="density")


def _plane_residuals(panel: Axes, finding: Finding, names: list[str]) -> None:
    bins = finding.bins
    reach = 2 * np.abs(bins.partition.table.grid.bounds).max()
    strips, cuts = np.clip(bins.partition.strips, -reach, reach), np.clip(bins.partition.cuts, -reach, reach)
    corners = [
        [(left, low), (right, low), (right, high), (left, high)]
        for left, right, row in zip(strips[:-1], strips[1:], cuts, strict=True)
        for low, high in zip(row[:-1], row[1:], strict=True)
    ]
    tiles = PolyCollection(
        list(np.array(corners) @ bins.root.T + bins.mean),
        array=finding.excess / finding.bin_noise,
        cmap="RdBu_r",
        norm=Normalize(-RESIDUAL_RANGE, RESIDUAL_RANGE),
        edgecolors="0.55",
        linewidths=0.3,
    )
    panel.add_collection(tiles)
    lines, density = raster(bins.snapshot)  # the outer bins are endless: show them only where they hold mass
    panel.contourf(*lines, density.T, [-1, CONTOURS[0] * density.max()], colors="white", zorder=2)
    panel.contour(*lines, density.T, [CONTOURS[0] * density.max()], colors="0.4", linewidths=0.6, zorder=2)
    panel.set(xlabel=names[finding.view[0]], ylabel=names[finding.view[1]])
    panel.figure.colorbar(tiles, ax=panel, label="(particles − PDE) / noise", extend="both")


def noise_band(panel: Axes) -> None:
    panel.axhspan(-BAND, BAND, color="0.9", zorder=0)
    panel.axhline(0, color="0.5", linewidth=0.6, zorder=1)
    reach = max(RESIDUAL_RANGE, *np.abs(panel.get_ylim()))
    panel.set(ylabel="(particles − PDE) / noise", ylim=(-reach, reach))


def _line_residuals(panel: Axes, finding: Finding, names: list[str]) -> None:
    bins = finding.bins
    edges = bins.mean[0] + bins.root[0, 0] * np.clip(bins.partition.strips, *bins.partition.table.grid.bounds[0])
    panel.stairs(finding.excess / finding.bin_noise, edges, fill=True, color=COLOURS[0], zorder=2)
    panel.set_xlabel(names[0])
    noise_band(panel)


def total_variation_panel(panel: Axes, comparison: "Comparison") -> None:
    panel.fill_between(comparison.times, comparison.noise_floor, color="0.9", label="noise floor")
    panel.plot(comparison.times, comparison.total_variation, "o", color=COLOURS[0], markersize=3.5, label="particles")
    panel.set(xlabel="$t$", ylabel="total variation", title="Distance on the bins")
    panel.legend(**LEGEND)


def _moments(row: list[Axes], comparison: "Comparison", names: list[str]) -> None:
    times = comparison.times
    size = 4.5 if len(times) <= 12 else 3.0
    for i, (name, colour) in enumerate(zip(names[: len(COLOURS)], COLOURS, strict=False)):
        found = [findings[i] for findings in comparison.findings]
        deviation = np.array([f.bins.root[0, 0] for f in found])
        solved = np.array([f.bins.mean[0] for f in found]), deviation**2
        for k, marker in enumerate("os"):
            offset, noise = np.array([(f.offsets[k], f.noise[k]) for f in found]).T * deviation ** (k + 1)
            dots: dict[str, Any] = {"color": colour, "markersize": size, "markerfacecolor": "white" if k else colour}
            row[k].fill_between(
                times, solved[k] - BAND * noise, solved[k] + BAND * noise, color=colour, alpha=0.25, lw=0
            )
            # Between few outputs the solution is not known to be straight.
            row[k].plot(times, solved[k], "-" if len(times) > 5 else ":", color=colour, linewidth=1, label=name)
            row[k].plot(times, solved[k] + offset, marker, **dots)
            row[2].plot(times, offset / noise, marker, **dots)
    for panel, moment in zip(row, ("mean", "variance"), strict=False):
        panel.set(xlabel="$t$", ylabel=moment, title=f"{moment.capitalize()}: PDE (line), particles")
    row[0].legend(ncols=1 + (len(names) > 2), **LEGEND)
    row[2].set(xlabel="$t$", title=f"Differences, with ±{BAND:g} standard errors")
    noise_band(row[2])
