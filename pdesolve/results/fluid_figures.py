"""Figures of hydrodynamic states and solutions."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..mesh.grid import Axis
from .figures import PIXELS, draw_density, drawable_times, label, panels, snapshot_figure, solution_figure

if TYPE_CHECKING:
    from .fluid import Flow, FluidSolution

ARROWS = 15  # per axis
THINNEST = 1e-3  # of the largest bin's mass: no velocity is drawn where there is less


def _binned_velocity(flow: "Flow", counts: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """The centres of bins over the bulk, and the mean velocity in each, or NaN where there is next to no mass."""
    axes = [Axis(low, high, count) for (low, high), count in zip(flow.law.support(2e-4), counts, strict=True)]
    masses, momenta = flow.bin_masses([a.faces for a in axes]), flow.bin_momenta([a.faces for a in axes])
    return [axis.centres for axis in axes], momenta / np.where(masses > THINNEST * masses.max(), masses, np.nan)


def draw_velocity(panel: Axes, flow: "Flow") -> None:
    """A curve for one axis. Otherwise arrows in the plane of the first two, averaged over the third."""
    if flow.dim == 1:
        lines, velocity = _binned_velocity(flow, [PIXELS])
        panel.plot(lines[0], velocity[0], color="tab:orange")
        panel.set_xlabel(label("x1", 1))
        panel.set_ylabel("bulk velocity $u$", color="tab:orange")
        return
    lines, velocity = _binned_velocity(flow, [ARROWS, ARROWS, 1][: flow.dim])
    if np.nanmax(np.abs(velocity[:2])) > 0:
        panel.quiver(*lines[:2], *(u.reshape(ARROWS, ARROWS).T for u in velocity[:2]), color="white", angles="xy")


def flow_figure(flow: "Flow") -> Figure:
    if flow.dim > 1:
        figure = snapshot_figure(flow)
        draw_velocity(figure.axes[0], flow)
        return figure
    figure, ((left, right),) = panels(1, 2)
    draw_density(left, flow, 1)
    draw_velocity(right, flow)
    right.set_xlim(left.get_xlim())
    figure.suptitle(f"t = {flow.time:g}")
    return figure


def fluid_solution_figure(solution: "FluidSolution") -> Figure:
    """As for any solution, with the last velocity and the crossing."""
    figure = solution_figure(solution)
    shown = drawable_times(solution)
    moments = figure.axes[2 if shown else 0]
    if shown:
        panel = figure.axes[0].twinx() if solution.problem.dim == 1 else figure.axes[0]
        draw_velocity(panel, solution.at(shown[-1]).fluid())
    if solution.crossing_time is not None:
        moments.axvline(solution.crossing_time, color="tab:red", linestyle="--", label="crossing")
        moments.legend(frameon=False, fontsize="small")
        figure.suptitle(f"Trajectories cross at t = {solution.crossing_time:.3g}: later, these are sticky particles")
    return figure
