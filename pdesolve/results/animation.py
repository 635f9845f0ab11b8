"""A solution's outputs as a film."""

import base64
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.colors import PowerNorm

from ..mesh.grid import Axis, Grid
from ..models.arguments import Array, as_positive
from .figures import COLOUR_MAP, PIXELS, label, panels
from .snapshot import Snapshot

if TYPE_CHECKING:
    from .solution import Solution

DPI = 100
TAIL = 2e-4  # the mass that may lie beyond each edge of the picture
BINS = 24  # per axis, of the histogram that gives an output's peak: few, so that a δ-shock does not set the scale
HEADROOM = 3.0  # the scale's top over the typical such peak: spikes are cut off, so that the rest can be seen


class Animation(FuncAnimation):
    """A Matplotlib animation of the density on one or two axes, in a fixed box and on a fixed scale."""

    def __init__(self, solution: "Solution", axes: Sequence[str], fps: float) -> None:
        self.fps = as_positive(fps, "fps")
        frames = [frame for frame in solution.frames if frame.entropy != -np.inf] or solution.frames
        self.solution, self.times = solution, [frame.time for frame in frames]
        first = solution.at(self.times[0])
        self.axes = first.marginal(*(axes or first.axes[:2])).axes
        if len(self.axes) > 2:
            raise ValueError(f"an animation shows one or two axes, but axes gives {', '.join(self.axes)}")
        boxes, peaks, levels = zip(*map(self._survey, range(len(frames))), strict=True)
        box = np.column_stack([np.min(boxes, axis=0)[:, 0], np.max(boxes, axis=0)[:, 1]])
        top = min(max(peaks), HEADROOM * np.median(levels))
        self.lines = [Axis(low, high, PIXELS * (3 - len(box))).centres for low, high in box]

        self.figure, ((self.panel,),) = panels(1, 1)
        self.figure.set_size_inches(5.6, 4.2)
        self.figure.set_dpi(DPI)
        labels = [label(axis, solution.problem.dim) for axis in self.axes]
        self.panel.set(xlabel=labels[0], ylabel=[*labels, "density"][1], title="t")
        if len(self.axes) == 1:
            (self.artist,) = self.panel.plot(self.lines[0], self._raster(0))
            self.panel.set(xlim=box[0], ylim=(0, 1.05 * top))
        else:
            style = {"origin": "lower", "aspect": "auto", "cmap": COLOUR_MAP, "norm": PowerNorm(0.7, 0, top)}
            self.artist = self.panel.imshow(self._raster(0).T, extent=box.ravel(), **style)
            self.figure.colorbar(self.artist, label="density", extend="max" if top < max(peaks) else "neither")
        self.figure.draw_without_rendering()
        self.figure.set_layout_engine("none")  # so that nothing shifts between pictures
        super().__init__(self.figure, self._draw, len(frames), interval=1000 / self.fps, cache_frame_data=False)

    def __repr__(self) -> str:
        first, last = self.times[0], self.times[-1]
        return (
            f"Animation of the density of ({', '.join(self.axes)}): {len(self.times)} pictures, from t = {first:g} "
            f"to {last:g}. save('name.gif') writes it"
        )

    def __del__(self) -> None:
        """Matplotlib warns of an animation that was never shown. This one starts no window, so that is no mistake."""

    def _marginal(self, index: int) -> Snapshot:
        return self.solution.at(self.times[index]).marginal(*self.axes)

    def _survey(self, index: int) -> tuple[Array, float, float]:
        """An output's box, its peak, and the peak of its histogram."""
        marginal = self._marginal(index)
        box = marginal.law.support(TAIL)
        bins = Grid([Axis(low, high, BINS) for low, high in box])
        masses = marginal.bin_masses([axis.faces for axis in bins.axes])
        return box, float(marginal.values.max()), float(masses.max()) / bins.cell_volume

    def _raster(self, index: int) -> Array:
        return np.maximum(self._marginal(index).law.on_mesh(self.lines), 0)

    def _draw(self, index: int) -> tuple[Any, ...]:
        if len(self.axes) == 1:
            self.artist.set_ydata(self._raster(index))
        else:
            self.artist.set_data(self._raster(index).T)
        self.panel.set_title(f"t = {self.times[index]:.4g}")
        return (self.artist,)

    def save(self, filename: str | PathLike[str], writer: Any = None, *arguments: Any, **options: Any) -> None:
        """Write a GIF. Other formats, such as MP4, go to Matplotlib's writer for them, which needs FFmpeg."""
        path = Path(filename)
        if not path.suffix or not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: give a file name such as 'flow.gif', in a folder that exists")
        super().save(path, writer or ("pillow" if path.suffix.lower() == ".gif" else None), *arguments, **options)

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "animation.gif"))
            return f'<img src="data:image/gif;base64,{base64.b64encode(path.read_bytes()).decode()}">'
