"""Where a density on phase space lives, as a matrix with a row for each position and a column for each velocity.

`Home` is the memory of one process. A GPU's (device.py) and that of MPI ranks (ranks.py) override what differs.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from ..errors import InfeasibleError
from ..models.arguments import Array
from . import memory

Held = Any  # an array of the home's own kind
Indices = NDArray[np.int64]
T = TypeVar("T")

PIECES_PER_THREAD = 3  # with fewer, starting a thread costs more than it saves


class Home:
    xp: Any = np  # the module of its arrays
    comm: Any = None
    rank, size = 0, 1
    piece = 2**16  # cells that are worked on at a time: the cache against the cost of a call
    power = 1.0  # how many times a single machine's work a hard problem may take

    @property
    def threads(self) -> int:
        return numba.get_num_threads()

    def put(self, array: Any) -> Held:
        """From the host's memory."""
        return array

    def get(self, held: Held) -> Array:
        """To the host's memory."""
        return held

    def rows(self, positions: int) -> Indices:
        """The rows that this process holds, in rising order."""
        return np.arange(positions)

    def places(self, positions: int) -> Indices:
        """By position, its row among those held here, or −1."""
        rows, places = self.rows(positions), np.full(positions, -1)
        places[rows] = np.arange(len(rows))
        return places

    def cuts(self, count: int, cells_each: int) -> list[slice]:
        """Slices of `count` rows or columns, each a piece of work."""
        step = max(self.piece // cells_each, 1)
        return [slice(at, min(at + step, count)) for at in range(0, count, step)]

    def each(self, task: Callable[[slice], T], cuts: list[slice]) -> list[T]:
        """The results of a `task` that spends its time in NumPy, which lets threads share the `cuts`."""
        threads = min(self.threads, len(cuts) // PIECES_PER_THREAD)
        if threads < 2:
            return [task(cut) for cut in cuts]

        def share(thread: int) -> list[T]:
            return [task(cut) for cut in cuts[thread * len(cuts) // threads : (thread + 1) * len(cuts) // threads]]

        with ThreadPoolExecutor(threads - 1) as pool:  # the context carries NumPy's error state
            others = [pool.submit(copy_context().run, share, thread) for thread in range(1, threads)]
            return share(0) + [result for other in others for result in other.result()]

    def by_pieces(self, task: Callable[..., T], *arrays: Held) -> list[T]:
        """The results of `task` on matching flat pieces of `arrays`."""
        flat = [array.reshape(-1) for array in arrays]
        return self.each(lambda cut: task(*(array[cut] for array in flat)), self.cuts(len(flat[0]), 1))

    def sum_of(self, task: Callable[..., Any], *arrays: Held) -> float:
        """Their sum, over all processes."""
        return float(self.total(np.array([sum(map(float, self.by_pieces(task, *arrays)))]))[0])

    def by_rows(self, source: Held, change: Callable[[Held], Held], columns: int) -> Held:
        """The matrix with so many `columns` that `change` makes of `source`, a few rows at a time."""
        cuts = self.cuts(len(source), max(source.shape[1], columns))
        if len(cuts) == 1:
            return change(source)
        target = self.xp.empty((len(source), columns))
        self.each(lambda rows: self.xp.copyto(target[rows], change(source[rows])), cuts)
        return target

    def by_columns(self, source: Held, positions: int, change: Callable[[Held], Held], new_positions: int) -> Held:
        """The same a few whole columns at a time, of which `source` and the result have the rows held here."""
        cuts = self.cuts(source.shape[1], min(max(positions, new_positions), self.piece // 16))
        if len(cuts) == 1:
            return change(source)
        target = self.xp.empty((new_positions, source.shape[1]))
        self.each(lambda columns: self.xp.copyto(target[:, columns], change(source[:, columns])), cuts)
        return target

    def total(self, array: Array) -> Array:
        """The sum over the processes, which all of them get."""
        return array

    def collect(self, held: Held, positions: int, begin: int, end: int) -> Array:
        """The rows from `begin` up to `end`, in the memory of the first process. The others get none."""
        return self.get(held[begin:end])

    def as_first(self, value: T) -> T:
        """The first process's `value`."""
        return value

    def by_first(self, action: Callable[[], object], feeds: Iterable[Iterable[Any]] = ()) -> None:
        """Have the first process alone take `action`, while the others help with the `feeds` that it runs through."""
        action()

    @contextmanager
    def together(self, purpose: str) -> Iterator[None]:
        """Work that all processes enter with the same `purpose`, and that an error in any of them ends in all."""
        yield

    def agree(self, describe: Callable[[], str]) -> None:
        """Refuse to go on unless `describe` gives the same in every process."""

    def shortage(self, values: float) -> str | None:
        """Why so many more floats would not fit, if they would not."""
        return None if memory.fits(values) else memory.shortage(values)

    def require(self, values: float, what: str, way_out: str) -> None:
        """Refuse, before allocating, work that needs more floats than fit."""
        if shortage := self.shortage(values):
            raise InfeasibleError(f"{what} {shortage}: {way_out}")


HOST = Home()
