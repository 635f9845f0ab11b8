"""What storing a run costs: seconds per output and per byte, peak memory, and the wait after Ctrl-C."""

import signal
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np

import pdesolve as ps

WELL = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance"), ps.Gaussian(-1, 0.09)
BANANA = ps.Langevin("x^2/2 + 2*(y - x^2/4)^2", preconditioner="covariance"), ps.Gaussian([1, 1], 0.25)
FIXED = ps.Grid(position=(-3, 3, 256), velocity=(-7, 7, 256))


def seconds(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


def streaming(root):
    print(f"{'seconds':<24}{'in memory':>10}{'streamed':>10}{'load':>8}{'MB':>8}")
    runs = [(f"double well, {n} outputs", WELL, np.linspace(0, 5, n), 1e-4) for n in (10, 100)]
    for name, problem, times, tol in [*runs, ("banana, 4 outputs", BANANA, [0.25, 0.5, 0.75, 1], 1e-3)]:
        plain, streamed = (seconds(ps.solve, *problem, times, tol=tol, path=path) for path in (None, root / name))
        size = sum(file.stat().st_size for file in (root / name).iterdir()) / 1e6
        print(f"{name:<24}{plain:10.3f}{streamed:10.3f}{seconds(ps.load, root / name):8.3f}{size:8.1f}")


def memory(root):
    for count in (4, 40):
        tracemalloc.start()
        ps.solve(*WELL, 0.002 * np.arange(1, count + 1), grid=FIXED, path=root / str(count))
        print(f"peak memory with {count} outputs: {tracemalloc.get_traced_memory()[1] / (8 * FIXED.size):.1f} grids")
        tracemalloc.stop()


def interrupt(root, delay=1.5):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
    began = time.perf_counter()
    try:
        ps.solve(*BANANA, 30, path=root / "interrupted")
    except KeyboardInterrupt:
        print(f"Ctrl-C stops a 4-D run after {time.perf_counter() - began - delay:.3f} s")


def main():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        ps.solve(*WELL, 1, path=root / "warm")
        ps.solve(*BANANA, 0.05, tol=1e-2)
        streaming(root)
        memory(root)
        interrupt(root)
    command = [sys.executable, "-c", "from pdesolve.cli import main; main()", "--help"]
    print(f"pdesolve --help: {seconds(subprocess.check_output, command):.2f} s")


if __name__ == "__main__":
    main()
