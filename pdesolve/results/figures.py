"""Figures of snapshots and solutions."""

from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..mesh.cells import Cells
from ..mesh.grid import Axis, Grid
from ..models.arguments import Array

if TYPE_CHECKING:
    from .snapshot import Snapshot
    from .solution import Solution

COLOUR_MAP = "viridis"
PANEL = (3.9, 3.1)  # inches
PIXELS = 240  # per axis of a density
MARGIN = 0.04  # of the support, beside a density that may end in a shock


class _Figure(Figure):
    """A figure that pyplot does not hold on to, and that a notebook shows all the same."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png", dpi=100)
        return image.getvalue()


def panels(rows: int, columns: int) -> tuple[Figure, Any]:
    """A figure, and its (rows, columns) array of axes."""
    figure = _Figure(figsize=(PANEL[0] * columns, PANEL[1] * rows), dpi=150, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def label(axis: str, dim: int) -> str:
    return f"${axis[0]}$" if dim == 1 and axis[1:] == "1" else f"${axis[0]}_{{{axis[1:]}}}$"


def raster(snapshot: "Snapshot") -> tuple[list[Array], Array]:
    """Fine lines over the bulk of a snapshot with one or two axes, and its density on them."""
    bounds = snapshot.law.support(2e-4)
    if isinstance(snapshot.law, Cells):  # averages over the pixels, since a point mass may fall between their centres
        grid = Grid.around(bounds + np.outer(np.diff(bounds), [-MARGIN, MARGIN]), [PIXELS] * len(bounds), len(bounds))
        return grid.centres, snapshot.bin_masses([axis.faces for axis in grid.axes]) / grid.cell_volume
    lines = [Axis(low, high, PIXELS).centres for low, high in bounds]
    return lines, np.maximum(snapshot.law.on_mesh(lines), 0)


def draw_density(panel: Axes, snapshot: "Snapshot", dim: int, **style: Any) -> None:
    """A curve for one axis, an image for two. `dim` is the dimension of the problem, for the labels."""
    lines, values = raster(snapshot)
    panel.set_xlabel(label(snapshot.axes[0], dim))
    if len(lines) == 1:
        panel.plot(lines[0], values, **style)
        panel.set_ylabel("density")
        return
    extent = (lines[0][0], lines[0][-1], lines[1][0], lines[1][-1])
    image = panel.imshow(values.T, origin="lower", extent=extent, aspect="auto", cmap=COLOUR_MAP, vmin=0)
    panel.set_ylabel(label(snapshot.axes[1], dim))
    panel.figure.colorbar(image, ax=panel, label="density")


def _views(axes: Sequence[str]) -> list[tuple[str, ...]]:
    """Up to three marginals that tell the most."""
    if len(axes) <= 2:
        return [tuple(axes)] if len(axes) == 1 else [tuple(axes), *((axis,) for axis in axes)]
    pairs: list[tuple[str, ...]] = [(a, b) for i, a in enumerate(axes) for b in axes[i + 1 :]]
    return sorted(pairs, key=lambda pair: (pair[1][0] != "x", pair[0][1:] != pair[1][1:]))[:3]


def snapshot_figure(snapshot: "Snapshot") -> Figure:
    views = _views(snapshot.axes)
    figure, (row,) = panels(1, len(views))
    for panel, view in zip(row, views, strict=True):
        draw_density(panel, snapshot.marginal(*view), snapshot.dim)
    figure.suptitle(f"t = {snapshot.time:g}")
    return figure


def drawable_times(solution: "Solution") -> list[float]:
    """The outputs whose density was kept. A stored one is not read."""
    return [frame.time for frame in solution.frames if frame.kept is not None and np.isfinite(frame.entropy)]


def solution_figure(solution: "Solution") -> Figure:
    """The last density, the position's marginal at several outputs, and the means with one deviation about them."""
    from matplotlib import colormaps

    dim, times = solution.problem.dim, solution.times
    shown = drawable_times(solution)
    figure, (row,) = panels(1, 3 if shown else 1)
    if shown:
        last = solution.at(shown[-1])
        draw_density(row[0], last.marginal(*_views(last.axes)[0]), dim)
        row[0].set_title(f"t = {last.time:g}")
        picks = np.unique(np.linspace(0, len(shown) - 1, 6).round().astype(int))
        for pick, colour in zip(picks, colormaps[COLOUR_MAP](np.linspace(0, 0.85, len(picks))), strict=True):
            line = solution.at(shown[pick]).marginal("x1")
            draw_density(row[1], line, dim, color=colour, label=f"t = {line.time:.3g}")
        row[1].legend(frameon=False, fontsize="small")
    for i, axis in enumerate(solution.axes):
        mean, deviation = solution.mean[:, i], np.sqrt(np.maximum(solution.cov[:, i, i], 0))
        if len(times) > 8:
            row[-1].plot(times, mean, label=label(axis, dim))
            row[-1].fill_between(times, mean - deviation, mean + deviation, alpha=0.15)
        else:
            row[-1].errorbar(times, mean, deviation, fmt="o", capsize=3, label=label(axis, dim))
    row[-1].set(xlabel="$t$", ylabel="mean ± deviation")
    row[-1].legend(frameon=False, fontsize="small")
    return figure
