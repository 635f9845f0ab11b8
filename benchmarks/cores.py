"""Whether two cores share a cache, which decides how well they share a step. In a virtual machine that may change."""

import os
import subprocess
import sys
import timeit


def hand_over_cost():
    """The time of two threads that swap their arrays at every pass, over that of two that keep them."""
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    return float(subprocess.run([sys.executable, __file__], env=environment, stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    import numpy as np
    from numba import njit, prange

    @njit(cache=True, parallel=True)
    def update(arrays, swap):
        for turn in range(200):
            for thread in prange(2):
                mine = arrays[(thread + turn * swap) % 2]
                for i in range(len(mine)):
                    mine[i] += 1

    both = np.zeros((2, 500_000))
    kept, swapped = (min(timeit.repeat(lambda s=swap: update(both, s), number=1, repeat=4)) for swap in (0, 1))
    print(swapped / kept)
