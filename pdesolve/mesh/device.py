"""A density in the memory of a CUDA device."""

from typing import Any

import numpy as np
from scipy import sparse

from ..models.arguments import Array
from .homes import Held, Home


class Device(Home):
    """`cupy` is that module."""

    piece = 2**24
    power = 100.0  # roughly its memory's bandwidth over that of a few cores

    def __init__(self, cupy: Any) -> None:
        self.xp = cupy

    @property
    def threads(self) -> int:
        return 1

    def put(self, array: Any) -> Held:
        return self.xp.asarray(array.toarray() if sparse.issparse(array) else np.ascontiguousarray(array))

    def get(self, held: Held) -> Array:
        return self.xp.asnumpy(held)

    def shortage(self, values: float) -> str | None:
        free = self.xp.cuda.Device().mem_info[0] + self.xp.get_default_memory_pool().free_bytes()
        if 8 * values < 0.9 * free:
            return None
        return f"needs {8 * values / 1e9:.3g} GB of the GPU's memory, and {free / 1e9:.3g} GB are free"


class SimulatedDevice(Device):
    """Numba's simulator runs CUDA kernels on the host's own arrays."""

    def __init__(self) -> None:
        super().__init__(np)

    get, shortage = Home.get, Home.shortage
