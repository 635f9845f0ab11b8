"""The figures of studies."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from ..models.arguments import Array
from .figures import panels
from .rates import PowerLaw

if TYPE_CHECKING:
    from .studies import Convergence, ParticleLimit

COLOUR = "#0072B2"
BAND = 2.0  # standard errors
GUIDE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 0.9}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}


def _tick_at(panel: Axes, values: Array) -> None:
    ticks = values[:: 1 + len(values) // 8]
    panel.set_xticks(ticks, [f"{value:.0f}" if value >= 100 else f"{value:.2g}" for value in ticks])
    panel.set_xticks([], minor=True)


def _finish(row: Any, titles: list[str]) -> None:
    for letter, panel, title in zip("abc", row, titles, strict=False):
        panel.set_title(f"({letter}) {title}", loc="left", fontsize="medium")
        panel.legend(**LEGEND)


def convergence_figure(study: "Convergence") -> Figure:
    errors, low = np.maximum(study.errors, 1e-17), study.at_floor
    abscissae = {study.level_name: study.levels, "cells": study.cells, "seconds": study.seconds}
    if study.refine != "tolerance":
        del abscissae["cells"]
    figure, (row,) = panels(1, len(abscissae))
    for panel, (name, x) in zip(row, abscissae.items(), strict=True):
        panel.loglog(x, errors, color=COLOUR, linewidth=1)
        panel.plot(x[~low], errors[~low], "o", color=COLOUR, markersize=5, label="error")
        if low.any():
            panel.plot(x[low], errors[low], "o", color=COLOUR, markersize=5, markerfacecolor="white")
            panel.axhspan(min(errors.min(), study.floor) / 3, errors[low].max() * 2, color="0.9", label="floor")
        panel.set(xlabel=name, ylabel=f"{study.metric} error")
    first, x = row[0], study.levels
    if study.refine == "tolerance":
        first.plot(x, 3 * x, label="promised: 3 tol", **GUIDE)
    else:
        _tick_at(first, x)
        for i in np.flatnonzero(~low[1:]):
            middle = np.sqrt([x[i] * x[i + 1], errors[i] * errors[i + 1]])
            side = 1 if study.refine == "space" else -1
            style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "ha": "center"}
            first.annotate(f"{study.orders[i]:.1f}", tuple(middle), (10 * side, 4), **style)
        if study.order is not None and (slope := round(study.order)) > 0:
            at = np.flatnonzero(~low)[-3:]
            guide = errors[at[-1]] / 3 * (study.spacings[at] / study.spacings[at[-1]]) ** slope
            first.plot(x[at], guide, label=f"order {slope}", **GUIDE)
    if np.ptp(np.log10(study.seconds)) > 1:
        row[-1].xaxis.set_minor_formatter(NullFormatter())
    else:
        row[-1].set_xscale("linear")
    _finish(row, [f"Convergence in {study.refine}", *(f"Error against {name}" for name in list(abscissae)[1:])])
    figure.suptitle(f"Against {study.reference}, at $t$ = {study.time:g}", fontsize="medium")
    return figure


def _power_law(panel: Axes, x: Array, y: Array, noise: Array, fit: PowerLaw, variable: str) -> None:
    """On logarithmic axes if there is a law to see. Otherwise the signed values, about zero."""
    panel.set_xscale("log")
    _tick_at(panel, x)
    if not fit.is_seen:
        panel.fill_between(x, -BAND * noise, BAND * noise, color="0.9", label=f"±{BAND:g} standard errors")
        panel.axhline(0, color="0.5", linewidth=0.6)
        panel.plot(x, y, "o", color=COLOUR, markersize=5, label="no rate seen")
        panel.margins(y=0.35)
        return
    guide = abs(fit.amplitude) * x ** float(fit.theory)
    panel.errorbar(x, np.abs(y), BAND * noise, fmt="o", color=COLOUR, markersize=4, capsize=2, label=f"rate {fit}")
    panel.plot(x, guide, label=f"∝ ${variable}^{{{fit.theory:g}}}$", **GUIDE)
    shown = np.concatenate([np.abs(y) + BAND * noise, guide])
    panel.set(yscale="log", ylim=(shown.min() / 2.5, shown.max() * 2.5), ylabel=f"|{panel.get_ylabel()}|")


def particle_limit_figure(study: "ParticleLimit") -> Figure:
    figure, (row,) = panels(1, 3 if len(study.steps) else 2)
    row[1].set(xlabel="particles $N$", ylabel="bias")
    _power_law(row[0], study.sizes, study.fluctuation, study.fluctuation_noise, study.fits["fluctuation"], "N")
    _power_law(row[1], study.sizes, study.bias, study.bias_noise, study.fits["bias"], "N")
    row[0].set(xlabel="particles $N$", ylabel="deviation between replicas")
    if len(study.steps):
        row[2].set(xlabel=r"step $\Delta t$", ylabel="bias")
        _power_law(row[2], study.steps, study.step_bias, study.step_noise, study.fits["step"], r"\Delta t")
    _finish(row, ["Fluctuation", "Bias of a finite ensemble", "Bias of the step"])
    corrected = ", with the correction" * study.correction
    figure.suptitle(f"The mean of {study.observable} at $t$ = {study.time:g}{corrected}", fontsize="medium")
    return figure
