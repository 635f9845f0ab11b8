"""Arrays that are handled a slab at a time, so that a large one is never copied whole."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..models.arguments import Array

SLAB = 2**21  # cells that are worked on at a time, to bound temporary arrays


def slabs(shape: Sequence[int]) -> list[slice]:
    """Slices of the first axis that together cover an array, each a small part of a large one."""
    step = max(min(SLAB, max(math.prod(shape) // 16, 2**15)) // math.prod(shape[1:]), 1)
    return [slice(at, at + step) for at in range(0, shape[0], step)]


@dataclass(frozen=True)
class Stream:
    """An array of floats that is elsewhere. Each pass over it gives its slabs in order."""

    shape: tuple[int, ...]
    read: Callable[[], Iterator[Array]]

    def __iter__(self) -> Iterator[Array]:
        return self.read()

    def whole(self) -> Array:
        array, done = np.empty(self.shape), 0
        for slab in self:
            array[done : (done := done + len(slab))] = slab
        return array


def streams_among(values: Iterable[object]) -> list[Stream]:
    return [value for value in values if isinstance(value, Stream)]
