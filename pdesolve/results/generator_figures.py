"""Figures of spectra and of backward solutions."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..models.arguments import Array
from .figures import COLOUR_MAP, label, panels

if TYPE_CHECKING:
    from .expectations import BackwardSolution, Expectation
    from .modes import Spectrum

PIXELS = 120
SHOWN = 3.0  # deviations


def _section(mean: Array, deviation: Array, count: int) -> tuple[list[Array], Array]:
    """Lines along the first `count` axes, and the points on their product, with the other axes at their mean."""
    lines = [m + SHOWN * s * np.linspace(-1, 1, PIXELS) for m, s in zip(mean[:count], deviation, strict=False)]
    return lines, np.stack(np.meshgrid(*lines, *mean[count:, None], indexing="ij"), axis=-1).reshape(-1, len(mean))


def _image(panel: Axes, lines: list[Array], values: Array, axes: tuple[str, ...], name: str, **style: Any) -> None:
    dim = sum(axis[0] == "x" for axis in axes)
    image = panel.pcolormesh(*lines, values.reshape(PIXELS, PIXELS).T, shading="gouraud", rasterized=True, **style)
    panel.set(xlabel=label(axes[0], dim), ylabel=label(axes[1], dim))
    panel.figure.colorbar(image, ax=panel, label=name)


def spectrum_figure(spectrum: "Spectrum") -> Figure:
    """The eigenvalues in the complex plane, and the slowest modes."""
    figure, ((plane, shapes),) = panels(1, 2)
    plane.axvline(-spectrum.gap, color="0.6", linestyle=":", label=f"gap {spectrum.gap:.4g}")
    plane.plot(spectrum.eigenvalues.real, spectrum.eigenvalues.imag, "o")
    plane.set(xlabel=r"Re $\lambda$", ylabel=r"Im $\lambda$")
    plane.legend(frameon=False, fontsize="small")

    axes, d = spectrum.modes[0].axes, len(spectrum.mean)
    deviation = np.sqrt(np.append(np.diag(spectrum.cov), [spectrum.model.temperature] * (len(axes) - d)))
    lines, points = _section(np.pad(spectrum.mean, (0, len(axes) - d)), deviation, min(len(axes), 2))
    heights = spectrum.model.potential(*points.T[:d]) / spectrum.model.temperature
    shown = spectrum.modes[0].covers(points) & (heights < np.nanmin(heights) + (8 if len(axes) > 1 else 22))

    def values(index: int) -> Array:
        result = np.full(len(points), np.nan)
        result[shown] = spectrum.modes[index].evaluate(points[shown]).real
        return result

    if len(axes) == 1:
        for index in range(1, min(len(spectrum.modes), 4)):
            shapes.plot(lines[0], values(index), label=rf"$\lambda$ = {spectrum.eigenvalues[index]:.3g}")
        shapes.set(xlabel=label(axes[0], 1), ylabel="mode", ylim=(-4, 4))
        shapes.legend(frameon=False, fontsize="small")
    else:
        _image(shapes, lines, values(1), axes, "slowest mode, real part", cmap=COLOUR_MAP)
    return figure


def backward_figure(solution: "BackwardSolution", shown: list["Expectation"]) -> Figure:
    """The expectation along the first axis at several times, and over the first two at the last."""
    axes, last = solution.axes, shown[-1]
    mean, deviation = last.centre, np.maximum(last.deviation, 1e-300) * min(last.reach / SHOWN, 1)
    with_image = len(axes) > 1 and bool(last.deviation[:2].all())
    figure, (row,) = panels(1, 1 + with_image)
    (line,), points = _section(mean, deviation, 1)
    for each, colour in zip(shown, colormaps[COLOUR_MAP](np.linspace(0, 0.85, len(shown))), strict=True):
        marker = "" if last.deviation[0] else "o"
        row[0].plot(line, each.function(points), marker=marker, color=colour, label=f"t = {each.time:.3g}")
    name = f"E[{solution.observable} at t]"
    row[0].set(xlabel=f"{label(axes[0], solution.problem.dim)} at the start", ylabel=name)
    row[0].legend(frameon=False, fontsize="small")
    if with_image:
        lines, points = _section(mean, deviation, 2)
        _image(row[1], lines, last.function(points), axes, name, cmap=COLOUR_MAP)
        row[1].set_title(f"t = {last.time:g}")
    return figure
