"""How many cells fit in this machine."""

from pathlib import Path

import psutil

ALWAYS_FITS = 2**22  # values; below this the system is not asked


def available_bytes() -> float:
    """Free memory, within the container's limit if there is one."""
    free = float(psutil.virtual_memory().available)
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        return min(free, int(text) - psutil.Process().memory_info().rss)
    return free


def fits(values: float) -> bool:
    return values < ALWAYS_FITS or 8 * values < 0.9 * available_bytes()


def shortage(values: float) -> str:
    return f"needs {8 * values / 1e9:.3g} GB of memory, and {available_bytes() / 1e9:.3g} GB are free"
