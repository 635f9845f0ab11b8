"""`solve(device="cuda")` around its kernels, which tests/schemes/test_device_kernels.py checks.

The simulator is too slow for these problems. So with no GPU, a strict stand-in for CuPy holds the arrays, and the CPU's
kernel moves them.
"""

import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import rank_jobs
import strict_cupy
from rank_jobs import LINE, LINE_START, PLANE, PLANE_START, STORED, read, read_together

import pdesolve as ps
from pdesolve.mesh.device import Device
from pdesolve.results.storage import checkpoints
from pdesolve.schemes import sweeps
from pdesolve.schemes.device_passes import DevicePasses
from pdesolve.solver import back_ends


def pretend(monkeypatch, cupy):
    def move(passes, plan, matrix, shifts, floor, **steps):
        sweeps.move(passes.f.array.reshape(-1), plan, matrix, shifts, floor, 1)

    monkeypatch.setattr(back_ends, "_device", lambda: Device(cupy))
    monkeypatch.setattr(DevicePasses, "_move", move)
    monkeypatch.setattr(Device, "piece", 500)
    return cupy


@pytest.fixture
def gpu(monkeypatch):
    if numba.config.ENABLE_CUDASIM:
        pretend(monkeypatch, strict_cupy.module())


def assert_agree(solution, expected):
    seen, wanted = (read(each) | read_together(each) for each in (solution, expected))
    for key in wanted:
        np.testing.assert_allclose(seen[key], wanted[key], rtol=0, atol=1e-10, err_msg=str(key))


@pytest.mark.parametrize("name", rank_jobs.PROBLEMS)
def test_the_gpu_gives_the_result_of_the_cpu(gpu, name):
    *problem, options = rank_jobs.PROBLEMS[name]
    assert_agree(ps.solve(*problem, **options, device="cuda"), ps.solve(*problem, **options))


def test_a_snapshot_is_a_start_and_is_left_as_it_was(gpu):
    start = ps.solve(LINE, LINE_START, 0.5).at(0.5)
    for options in ({}, {"grid": start.grid, "tol": 1e-2}):
        assert_agree(ps.solve(LINE, start, 0.6, **options, device="cuda"), ps.solve(LINE, start, 0.6, **options))


def test_the_gpu_and_the_cpu_resume_each_other(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LEAST_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "MOST_OVERHEAD", np.inf)
    rank_jobs.stop_stored(tmp_path, 1)
    assert rank_jobs.stop_stored(tmp_path, 2, device="cuda")[2].tolist() == [0.5, 1]
    assert_agree(ps.solve(*STORED, path=tmp_path), ps.solve(*STORED))


def test_the_density_stays_on_the_device_through_regridding_and_a_second_run(monkeypatch):
    cupy, start = pretend(monkeypatch, strict_cupy.module()), ps.Gaussian([0.5, 0], 0.5, velocity_cov=0)
    monkeypatch.setattr(Device, "piece", 2**24)
    solution = ps.solve(PLANE, start, [1, 1.5], tol=0.03, keep="position", observables={"e": "v^2"}, device="cuda")
    first, last = (frame.grid for frame in solution.frames)
    assert first.shape != last.shape and sum(cupy.allocated) > last.size
    assert max(cupy.fetched) < min(first.size, last.size) / 10


def test_the_launches_keep_to_device_arrays(monkeypatch):
    """The stand-in again, but now with the simulator's kernels."""
    from pdesolve.schemes import device_passes

    if not numba.config.ENABLE_CUDASIM:
        pytest.skip("CuPy itself is as strict")
    launch, problem = device_passes._launch, (LINE, ps.Gaussian(0, 1), 0.01)
    monkeypatch.setattr(back_ends, "_device", lambda: Device(strict_cupy.module()))
    monkeypatch.setattr(device_passes, "_launch", lambda *arguments: launch(*strict_cupy.bare(arguments)))
    with pytest.warns(ps.AccuracyWarning):
        results = [
            ps.solve(*problem, grid=ps.Grid((-3, 3, 6), (-3, 3, 5)), dt=1, order=3, device=d) for d in ("cpu", "cuda")
        ]
    assert_agree(*results)


def test_a_grid_too_large_for_the_device_is_refused_before_allocating(monkeypatch):
    cupy = pretend(monkeypatch, strict_cupy.module(free_bytes=4e7))
    with pytest.raises(ValueError, match="40×40×40×40 cells needs 0.0.* GB of the GPU's memory, and 0.04 GB are free"):
        ps.solve(PLANE, PLANE_START, 1, grid=ps.Grid((-5, 5, 40), (-5, 5, 40)), device="cuda")
    assert not cupy.allocated


@pytest.mark.parametrize(("cupy", "words"), [(None, "needs CuPy"), (SimpleNamespace(), "finds no GPU")])
def test_a_missing_extra_or_device_is_an_error_with_the_install_command(monkeypatch, cupy, words):
    monkeypatch.setattr(numba.config, "ENABLE_CUDASIM", 0)
    monkeypatch.setattr("numba.cuda.is_available", lambda: False)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(ps.BackEndError, match=f"{words}.*pip install .*cupy-cuda"):
        ps.solve(LINE, LINE_START, 1, device="cuda")


@pytest.mark.parametrize(
    ("model", "options", "kind", "words"),
    [
        (LINE, {"device": "gpu"}, ValueError, "'cpu' or 'cuda'"),
        (LINE, {"device": None}, ValueError, "'cpu' or 'cuda'"),
        (LINE, {"comm": 4}, TypeError, "pip install mpi4py"),
        (ps.Overdamped("x^2"), {"device": "cuda"}, ValueError, "kinetic equation.*overdamped"),
        (ps.Hydrodynamic(LINE), {"device": "cuda"}, ValueError, "kinetic equation.*hydrodynamic"),
    ],
)
def test_what_a_back_end_does_not_serve_is_refused(model, options, kind, words):
    with pytest.raises(kind, match=words):
        ps.solve(model, LINE_START, 1, **options)


def test_a_plain_solve_imports_no_back_end():
    script = """if True:
        import sys, pdesolve as ps
        ps.solve(ps.Langevin("x^2"), ps.Gaussian(0, 1), 1)
        print(sorted({"mpi4py", "cupy", "numba.cuda", "dask", "distributed"} & set(sys.modules)))
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
