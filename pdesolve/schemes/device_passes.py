"""The stages of a Strang step on a GPU. The shifts, one for each block, are worked out on the host."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.linalg import toeplitz

from ..mesh.homes import Held, Indices
from ..models.arguments import Array
from ..simd import LANES
from . import device_sweeps as kernels
from .lines import NO_RELAXATION, ROWS, Relaxation, table_size
from .passes import StagedPasses
from .roughness import sampled_lines
from .strang import Layout
from .sweeps import Pass

SHARED_FLOATS = 6000  # within the 48 kB of shared memory that every card gives a block of threads
MOST_WORKERS = 8  # for each strand
LEAST_BATCHES = 8  # of lines for a block of threads, to repay its start
ENOUGH_BLOCKS = 8192  # of threads, to keep a large card busy to the end of a launch


class DevicePasses(StagedPasses):
    def _kick(self, layout: Layout, matrix: Relaxation, shifts: Array) -> None:
        self._move(layout.kick, matrix, shifts, layout.floor, block_step=self.table.velocities, cell_step=1)

    def _drift(self, layout: Layout, shifts: Array) -> None:
        self._move(layout.drift, NO_RELAXATION, shifts, layout.floor, block_step=1, cell_step=self.table.velocities)

    def _move(
        self, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, block_step: int, cell_step: int
    ) -> None:
        put, xp, shape, blocks = self.home.put, self.home.xp, plan.shape.tolist(), shifts.shape[1]
        for axis, n in reversed(list(enumerate(shape))):
            inner, count = math.prod(shape[axis + 1 :]), math.prod(shape) // n
            where, leaks = kernels.Lines(blocks, block_step, cell_step, count, n, inner, n + 1 | 1), plan.leaks[0, axis]
            if len(matrix.weights):
                bands = put(np.stack([matrix.first[axis], matrix.last[axis]]))
                leaks += self._along(
                    kernels.relax, where, floor, put(matrix.weights[axis]), bands, put(matrix.leaks[axis])
                )
            tables, reach = xp.zeros((2, table_size(n), blocks)), xp.empty((2, blocks), np.int64)
            arguments = put(shifts[axis]), n, put(plan.nodes), plan.kept, xp.empty((len(plan.nodes) + 2, blocks))
            _launch(kernels.weigh, -(-blocks // 64), min(blocks, 64), 0, *arguments, tables, reach)
            leaks += self._along(kernels.sweep, where, floor, tables, reach, plan.kept)

    def _along(self, kernel: Any, where: kernels.Lines, floor: float, *arguments: Any) -> Array:
        """Run a kernel over all lines, and return what left through the low and the high face."""
        xp, tiles = self.home.xp, -(-where.blocks // LANES)
        width = max(min(kernels.MOST_LINES, where.per_block, SHARED_FLOATS // (LANES * where.pitch)), 1)
        parts = min(-(-ENOUGH_BLOCKS // tiles), -(-where.per_block // (LEAST_BATCHES * width)))
        threads = LANES * width, min(-(-where.n // (2 * ROWS)), MOST_WORKERS)
        floats, leaks = threads[0] * where.pitch, xp.empty((tiles, parts, threads[0], 2))
        shared, spill = (
            (floats, xp.empty((1, 1))) if floats <= SHARED_FLOATS else (1, xp.empty((tiles * parts, floats)))
        )
        arguments = self.f.reshape(-1), where, float(floor), spill, leaks, *arguments
        _launch(kernel, (tiles, parts), threads, 8 * shared, *arguments)
        return self.home.get(leaks.reshape(-1, 2).sum(axis=0))

    def _measure(self, shape: Indices, weights: Array, phase: int, sums: Array) -> None:
        put = self.home.put
        for axis, n in enumerate(shape.tolist()):
            firsts, stride, scale = sampled_lines(shape, axis, phase)
            lines = self.f.reshape(-1)[put(firsts[:, None]) + put(stride * np.arange(n))]
            sums[axis] = scale * float(
                abs(lines @ put(toeplitz(np.pad(weights[len(weights) // 2 :], (0, n))[:n]))).sum()
            )


def _launch(kernel: Any, blocks: Any, threads: Any, shared_bytes: int, *arguments: Held) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*under-utilization")  # a small grid is the caller's choice
        kernel[blocks, threads, 0, shared_bytes](*arguments)
