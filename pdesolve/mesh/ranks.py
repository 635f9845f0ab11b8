"""A density that is spread over MPI ranks.

Before each exchange the ranks tell each other whether they have failed, so an error on one leaves none waiting.
"""

import logging
import os
import signal
import threading
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from ..errors import AccuracyError, InfeasibleError, StorageError
from ..models.arguments import Array
from . import memory
from .exchange import Exchange, deal, owners
from .homes import Home, Indices

PATIENCE = 20.0  # seconds, after which a rank says that it is waiting for the others to make the same call

# The other ranks raise the first of these that fits, so that all of them take the same `except` branch.
KINDS = (InfeasibleError, AccuracyError, StorageError, KeyboardInterrupt, MemoryError, ValueError, TypeError)

T = TypeVar("T")


class Ranks(Home):
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm, self.rank, self.size, self.power = comm, comm.rank, comm.size, comm.size
        self.is_together = self.has_failed = self.is_interrupted = False
        with self.together("start"):
            machine, cores = MPI.Get_processor_name(), sorted(_cores(0))
            seats = comm.allgather((machine, cores, super().threads))
        self.neighbours = [seat[0] for seat in seats].count(machine)
        sharers = Counter((machine, *cores) for machine, cores, _ in seats)
        self._threads = min(min(most, len(cores) // sharers[machine, *cores]) for machine, cores, most in seats) or 1

    @property
    def threads(self) -> int:
        """Ranks that run on the same cores share them out. All take as many, because that sizes their exchange."""
        return self._threads

    def rows(self, positions: int) -> Indices:
        return deal(positions, self.size).rows(self.rank)

    def exchange(self, exchange: Exchange, work: Callable[[slice, Array, Array], None]) -> None:
        self._meet(len(exchange.rounds))
        exchange.run(work, self._wait)

    def by_columns(self, source: Array, positions: int, change: Callable[[Array], Array], new_positions: int) -> Array:
        target = np.empty((len(self.rows(new_positions)), source.shape[1]))
        old, new = deal(positions, self.size), deal(new_positions, self.size)

        def work(columns: slice, block: Array, result: Array) -> None:
            result[new.arrivals] = change(block[old.arrivals])

        self.exchange(Exchange(self.comm, 1, source, positions, target, new_positions), work)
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
        ranks, columns = owners(np.arange(begin, end), self.size), held.shape[1]
        mine = held[slice(*np.searchsorted(self.rows(positions), [begin, end]))]
        arrived = np.empty((0 if self.rank else end - begin, columns))
        self._meet(end)
        self._wait(self.comm.Igatherv(mine, [arrived, np.bincount(ranks, minlength=self.size) * columns]))
        return arrived if self.rank else arrived[np.argsort(np.argsort(ranks, kind="stable"))]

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
                    stack.callback(signal.signal, signal.SIGINT, usual or signal.SIG_DFL)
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


_cores = getattr(os, "sched_getaffinity", lambda process: range(os.cpu_count() or 1))
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))
