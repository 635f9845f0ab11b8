"""How MPI ranks get whole columns of a matrix whose rows are dealt out among them.

The rows are dealt in turn, a tile of them at a time. So every rank gets its share of the cells that hold mass, and the
kernel meets the same tiles as in one process. The columns go round in small blocks: while a rank works on one, the
next is on its way in and the last on its way back. That hides the network, and evens out the work.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..models.arguments import Array
from ..simd import LANES
from .homes import Indices

LEAST_BLOCK, BLOCK = 2**17, 2**18  # cells that a rank takes in at a time: the cost of a round against its cache
LEAST_MESSAGE = 2**13  # cells, below which a network's latency would outweigh its bandwidth
FEWEST_ROUNDS = 32  # for a large grid, which keeps the buffers small beside a rank's share
IN_FLIGHT = 3


class Deal(NamedTuple):
    order: Indices  # the rows, rank by rank, which is how they stand in a block
    arrivals: Indices  # by row, its place in that order
    firsts: list[int]  # where each rank's rows begin in it, and where the last one's end

    def rows(self, rank: int) -> Indices:
        return self.order[self.firsts[rank] : self.firsts[rank + 1]]


def owners(rows: Indices, ranks: int) -> Indices:
    return rows // LANES % ranks


@lru_cache(maxsize=8)
def deal(rows: int, ranks: int) -> Deal:
    ranks_by_row = owners(np.arange(rows), ranks)
    order = np.argsort(ranks_by_row, kind="stable")
    return Deal(order, np.argsort(order), [0, *np.bincount(ranks_by_row, minlength=ranks).cumsum().tolist()])


class _Leg:
    """One way of one round: between the columns `cuts[r]` of the rows in `held` and the `block` of each rank r."""

    def __init__(self, rank: int, held: Array, rows: int, cuts: list[slice], room: Array, spare: Array) -> None:
        width, firsts = cuts[rank].stop - cuts[rank].start, deal(rows, len(cuts)).firsts
        self.block, self.parts = room[: rows * width].reshape(rows, width), [held[:, cut] for cut in cuts]
        counts = [part.size * (r != rank) for r, part in enumerate(self.parts)]
        starts = [0, *accumulate(counts)]
        self.parcels = [spare[a:b] for a, b in pairwise(starts)]
        self.parcels[rank] = self.block[firsts[rank] : firsts[rank + 1]]
        shares = [(b - a) * width * (r != rank) for r, (a, b) in enumerate(pairwise(firsts))]
        self.here, self.there = [spare, (counts, starts[:-1])], [self.block, (shares, [a * width for a in firsts[:-1]])]

    def pack(self) -> None:
        for part, parcel in zip(self.parts, self.parcels, strict=True):
            parcel.reshape(part.shape)[:] = part

    def unpack(self) -> None:
        for part, parcel in zip(self.parts, self.parcels, strict=True):
            part[:] = parcel.reshape(part.shape)


class Exchange:
    """From `source`, which has a rank's share of `rows` rows, to `target` of `new_rows`.

    If the two are one array, a rank's own rows are not copied into its blocks: the work must find them where they are.

    Making it allocates all that it needs, and sends nothing.
    """

    def __init__(self, comm: Any, threads: int, source: Array, rows: int, target: Array, new_rows: int) -> None:
        self.comm, ranks, columns, most = comm, comm.size, source.shape[1], max(rows, new_rows)
        tiles, wanted = -(-columns // LANES), max(BLOCK * threads, LEAST_MESSAGE * ranks)
        cells = min(wanted, max(most * columns // ranks // FEWEST_ROUNDS, LEAST_BLOCK))
        rounds = -(-tiles // (ranks * max(cells // (most * LANES), threads)))
        edges = np.minimum(np.arange(rounds * ranks + 1) * tiles // (rounds * ranks) * LANES, columns).tolist()
        cuts, widest = [slice(*pair) for pair in pairwise(edges)], int(np.diff(edges).max())
        sizes = [max(len(source), len(target)) * (ranks - 1), rows, 0 if target is source else new_rows]
        rooms = np.empty((min(IN_FLIGHT, rounds), sum(sizes) * widest))
        spares, inward, outward = np.split(rooms, np.cumsum(sizes[:-1]) * widest, axis=1)
        self.rounds = []
        for turn in range(rounds):
            mine, at = cuts[turn * ranks :][:ranks], turn % IN_FLIGHT
            leg = _Leg(comm.rank, source, rows, mine, inward[at], spares[at])
            back = leg if target is source else _Leg(comm.rank, target, new_rows, mine, outward[at], spares[at])
            if target is source:
                del leg.parts[comm.rank], leg.parcels[comm.rank]
            self.rounds.append((mine[comm.rank], leg, back))

    def run(self, work: Callable[[slice, Array, Array], None], wait: Callable[[Any], None]) -> None:
        """Have `work` fill a block of the target from the same columns of the source.

        Its error is raised only once every round is over, because the other ranks count on them.
        """
        count, failure = len(self.rounds), None
        arriving, leaving = {}, {}
        for turn in range(-1, count + 1):
            if turn + 1 < count:
                leg = self.rounds[turn + 1][1]
                leg.pack()
                arriving[turn + 1] = self.comm.Ialltoallv(leg.here, leg.there)
            if 0 <= turn < count:
                columns, leg, back = self.rounds[turn]
                wait(arriving.pop(turn))
                try:
                    work(columns, leg.block, back.block)
                except Exception as error:
                    failure = failure or error
                leaving[turn] = self.comm.Ialltoallv(back.there, back.here)
            if turn > 0:
                wait(leaving.pop(turn - 1))
                self.rounds[turn - 1][2].unpack()
        if failure:
            raise failure
