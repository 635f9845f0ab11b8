"""A density that is spread over MPI ranks.

The rows are dealt out in turn, a tile of them at a time, so every rank gets its share of the cells that hold mass,
and the kernel meets the tiles that it would meet in one process. Work along the position axes needs whole columns,
which the ranks exchange a few at a time.

Before each exchange the ranks tell each other whether they have failed, so an error on one leaves none waiting.
"""

import logging
import os
import signal
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from ..errors import AccuracyError, InfeasibleError, StorageError
from ..models.arguments import Array
from ..simd import LANES
from . import memory
from .homes import Home, Indices

EXCHANGED = 2**18  # cells that a rank takes in at a time: its cache against the cost of a message
LEAST_MESSAGE = 2**13  # cells, below which a network's latency would outweigh its bandwidth
FEWEST_ROUNDS = 16  # for a large grid, which keeps the buffers small beside a rank's share
PATIENCE = 20.0  # seconds, after which a rank says that it is waiting for the others to make the same call

# The other ranks raise the first of these that fits, so that all of them take the same `except` branch.
KINDS = (InfeasibleError, AccuracyError, StorageError, KeyboardInterrupt, MemoryError, ValueError, TypeError)

T = TypeVar("T")


class Ranks(Home):
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm, self.rank, self.size, self.power = comm, comm.rank, comm.size, comm.size
        self.is_together = self.has_failed = self.is_interrupted = False
        with self.together("start"):
            self.neighbours = comm.allgather(MPI.Get_processor_name()).count(MPI.Get_processor_name())

    @property
    def threads(self) -> int:
        """The ranks on a machine share its cores."""
        return min(super().threads, max((os.cpu_count() or 1) // self.neighbours, 1))

    def rows(self, positions: int) -> Indices:
        order, firsts = _deal(positions, self.size)
        return order[firsts[self.rank] : firsts[self.rank + 1]]

    def arrivals(self, positions: int) -> Indices:
        """By position, its row in a block of `exchange`, where the rows stand rank by rank."""
        return np.argsort(_deal(positions, self.size)[0])

    def exchange(
        self,
        source: Array,
        positions: int,
        work: Callable[[Array, slice], Any],
        target: Array | None,
        new_positions: int,
    ) -> None:
        """Hand `work` this rank's share of the columns, block by block, and deal what it returns out to `target`."""
        columns, tiles = source.shape[1], -(-source.shape[1] // LANES)
        most = max(positions, new_positions)
        cells = min(max(EXCHANGED, LEAST_MESSAGE * self.size), max(most * columns // self.size // FEWEST_ROUNDS, 2**15))
        rounds = -(-tiles // (self.size * max(cells // (most * LANES), self.threads)))
        edges = np.minimum(np.arange(rounds * self.size + 1) * tiles // (rounds * self.size) * LANES, columns)
        widest = int(np.diff(edges).max())
        outbox, inbox = np.empty(len(self.rows(most)) * widest * self.size), np.empty(positions * widest)
        for turn in range(rounds):
            cuts = [slice(a, b) for a, b in pairwise(edges[turn * self.size :][: self.size + 1].tolist())]
            mine = cuts[self.rank]
            block = inbox[: positions * (mine.stop - mine.start)].reshape(positions, mine.stop - mine.start)
            self._swap(source, cuts, outbox, block, inward=True)
            block = work(block, mine)
            if target is not None:
                self._swap(target, cuts, outbox, block, inward=False)

    def _swap(self, held: Array, cuts: list[slice], outbox: Array, block: Array, inward: bool) -> None:
        """Between the columns `cuts[r]` of the rows held here and the `block` of rank r, for every r."""
        width, firsts = block.shape[1], _deal(len(block), self.size)[1]
        parts = [held[:, cut] for cut in cuts]
        counts = [part.size for part in parts]
        starts = np.cumsum([0, *counts]).tolist()
        parcels = [outbox[at : at + part.size].reshape(part.shape) for at, part in zip(starts, parts, strict=False)]
        shares = [(b - a) * width for a, b in pairwise(firsts)]
        parcels[self.rank] = block[firsts[self.rank] : firsts[self.rank + 1]]
        counts[self.rank] = shares[self.rank] = 0
        ends = [outbox, (counts, starts[:-1])], [block, (shares, [first * width for first in firsts[:-1]])]
        for part, parcel in zip(parts, parcels, strict=True) if inward else ():
            parcel[:] = part
        self._meet(len(block) + cuts[-1].stop)
        self._wait(self.comm.Ialltoallv(*ends[:: 1 if inward else -1]))
        for part, parcel in () if inward else zip(parts, parcels, strict=True):
            part[:] = parcel

    def by_columns(self, source: Array, positions: int, change: Callable[[Array], Array], new_positions: int) -> Array:
        target = np.empty((len(self.rows(new_positions)), source.shape[1]))
        arrivals, order = self.arrivals(positions), _deal(new_positions, self.size)[0]
        self.exchange(source, positions, lambda block, _: change(block[arrivals])[order], target, new_positions)
        return target

    def total(self, array: Array) -> Array:
        result = np.array(array, float, order="C")
        self._meet(result.size)
        self._wait(self.comm.Iallreduce(MPI.IN_PLACE, result))
        return result

    def share_of_total(self, matrix: Array) -> Array:
        """Some rows of the sum over the ranks, each row going to one of them."""
        counts = np.diff(np.arange(self.size + 1) * len(matrix) // self.size)
        mine = np.empty((counts[self.rank], matrix.shape[1]))
        self._meet(matrix.size)
        self._wait(self.comm.Ireduce_scatter(matrix, mine, counts * matrix.shape[1]))
        return mine

    def collect(self, held: Array, positions: int, begin: int, end: int) -> Array:
        owners, columns = _owners(np.arange(begin, end), self.size), held.shape[1]
        mine = held[slice(*np.searchsorted(self.rows(positions), [begin, end]))]
        arrived = np.empty((0 if self.rank else end - begin, columns))
        self._meet(end)
        self._wait(self.comm.Igatherv(mine, [arrived, np.bincount(owners, minlength=self.size) * columns]))
        return arrived if self.rank else arrived[np.argsort(np.argsort(owners, kind="stable"))]

    def as_first(self, value: T) -> T:
        self._meet(-1)
        return self.comm.bcast(value)

    def by_first(self, action: Callable[[], object], feeds: Iterable[Iterable[Any]] = ()) -> None:
        self._meet(-2)  # nobody is still reading what the action changes
        if self.rank == 0:
            action()
        for feed in feeds if self.rank else ():
            deque(feed, maxlen=0)
        self._meet(-3)

    def agree(self, describe: Callable[[], str]) -> None:
        self._meet(zlib.crc32(describe().encode()))

    def shortage(self, values: float) -> str | None:
        share = values / self.size * self.neighbours
        mine = None if memory.fits(share) else f"{memory.shortage(share)} on {MPI.Get_processor_name()}"
        self._meet(-4)
        return next(filter(None, self.comm.allgather(mine)), None)

    @contextmanager
    def together(self, purpose: str) -> Iterator[None]:
        if self.is_together:
            yield
            return
        self.is_together, self.has_failed, self.is_interrupted = True, False, False
        with ExitStack() as stack:
            stack.callback(setattr, self, "is_together", False)
            try:
                self._meet(zlib.crc32(purpose.encode()), is_entrance=True)
                if threading.current_thread() is threading.main_thread():  # Ctrl-C must not fall inside an exchange
                    usual = signal.signal(signal.SIGINT, lambda *_: setattr(self, "is_interrupted", True))
                    stack.callback(signal.signal, signal.SIGINT, usual)
                yield
                self._meet(-5)
            except BaseException as error:
                if not self.has_failed:
                    self._meet(0, error)
                raise

    def _meet(self, mark: int, error: BaseException | None = None, is_entrance: bool = False) -> None:
        """Wait for all ranks, and raise if any has failed or has come with another `mark`."""
        if self.is_interrupted and error is None:
            raise KeyboardInterrupt
        news = np.array([error is not None, mark, -mark], np.int64)
        self._wait(self.comm.Iallreduce(MPI.IN_PLACE, news, MPI.MAX), PATIENCE if is_entrance else np.inf)
        if not news[0] and news[1] == -news[2]:
            return
        self.has_failed = True
        if not news[0]:
            raise ValueError(
                "the ranks of comm do not agree on what to do: every rank must make the same calls with the same "
                "arguments, so seed anything that is random"
            )
        kind = next((kind for kind in KINDS if isinstance(error, kind)), RuntimeError)
        message = f"{error} ({type(error).__name__} on rank {self.rank})"
        kind, message = next(filter(None, self.comm.allgather(None if error is None else (kind, message))))
        if error is None:
            raise kind(message)

    def _wait(self, request: MPI.Request, patience: float = np.inf) -> None:
        """MPI's own wait spins, which stalls ranks that outnumber the cores."""
        due = time.monotonic() + patience
        while not request.Test():
            _give_way()
            if time.monotonic() > due:
                due = np.inf
                logging.getLogger("pdesolve").warning(f"rank {self.rank} waits for the others to make the same call…")


_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


def _owners(rows: Indices, ranks: int) -> Indices:
    return rows // LANES % ranks


@lru_cache(maxsize=8)
def _deal(positions: int, ranks: int) -> tuple[Indices, list[int]]:
    """The rows rank by rank, and where each rank's begin among them."""
    owners = _owners(np.arange(positions), ranks)
    return np.argsort(owners, kind="stable"), [0, *np.bincount(owners, minlength=ranks).cumsum().tolist()]
