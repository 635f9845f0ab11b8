"""`solve(path=…)`: a run that is stopped anywhere goes on to the uninterrupted result."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from stored_runs import assert_identical, contents

import pdesolve as ps
from pdesolve.results.storage import checkpoints
from pdesolve.solver.verified import VerifiedRun

WELL = "(x^2 - 1)^2"
K2 = ps.Langevin(WELL, preconditioner="covariance"), ps.Gaussian(-1, 0.09)
PROBLEMS = {
    "ensemble": lambda: (*K2, [0, 1, 3], {"observables": {"right": "x > 0"}}),
    "checked by a second run": lambda: (ps.Langevin(WELL), ps.Gaussian(-1, 0), [0.5, 1], {"tol": 1e-2}),
    "overdamped": lambda: (ps.Overdamped(WELL, preconditioner="covariance"), K2[1], [0, 0.5, 2], {}),
    "long implicit steps": lambda: (ps.Overdamped("x^2/2"), ps.Gaussian(1, 1), [1, 1000], {"tol": 1e-2}),
    "through a shock": lambda: (ps.Hydrodynamic(ps.Langevin(WELL)), ps.Gaussian(0.5, 0.09), [0.1, 0.9], {"tol": 1e-2}),
    "moments alone": lambda: (ps.Langevin(lambda x: x**4), ps.Gaussian(1, 0.1), [1, 2], {"keep": "moments"}),
}


@pytest.fixture
def always_checkpoint(monkeypatch):
    monkeypatch.setattr(checkpoints, "LEAST_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "MOST_OVERHEAD", np.inf)


@pytest.fixture
def segments(monkeypatch):
    """The times at which segments have ended."""
    ends, advance = [], VerifiedRun.advance

    def counting(run, until, on_time, on_segment):
        return advance(run, until, on_time, lambda: (ends.append(run.march.time), on_segment()))

    monkeypatch.setattr(VerifiedRun, "advance", counting)
    return ends


def stop_before(monkeypatch, name, error):
    """Raise `error` in place of the renaming that would give the file `name`."""
    replace = os.replace

    def failing(source, target):
        if Path(target).name == name:
            raise error
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_run_killed_in_any_write_resumes_bit_for_bit(name, tmp_path, monkeypatch, always_checkpoint, segments):
    model, start, times, options = PROBLEMS[name]()
    expected, folder, wrecks, fsync = ps.solve(model, start, times, **options), tmp_path / "run", [], os.fsync
    whole = len(segments)

    def copy_wreck(descriptor):
        wrecks.append(shutil.copytree(folder, tmp_path / f"wreck-{len(wrecks)}"))
        (partial,) = wrecks[-1].glob(".*.part")
        partial.write_bytes(partial.read_bytes()[:100])
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_wreck)
        assert_identical(ps.solve(model, start, times, path=folder, **options), expected)
    assert len(wrecks) == 1 + whole + len(times)
    monkeypatch.setattr(checkpoints, "LEAST_INTERVAL", np.inf)
    for pick in np.unique(np.linspace(0, len(wrecks) - 1, 8).astype(int)):
        segments.clear()
        resumed = ps.solve(model, start, times, path=wrecks[pick], **options)
        assert_identical(resumed, expected)
        assert resumed.work == expected.work
        assert sorted(os.listdir(wrecks[pick])) == sorted(os.listdir(folder))
        assert len(segments) <= min(whole, len(wrecks) - pick)  # it went on, and did not begin again


def test_a_finished_run_is_returned_without_solving_or_writing(tmp_path, segments):
    first, before = ps.solve(*K2, [1, 2], path=tmp_path), contents(tmp_path)
    segments.clear()
    assert_identical(ps.solve(*K2, [1, 2], path=tmp_path, patience=3), first)
    assert not segments and contents(tmp_path) == before


def test_a_finished_run_warns_of_its_grid_again(tmp_path):
    grid = ps.Grid(position=(-2, 2, 32), velocity=(-7, 7, 32))
    for _ in range(2):
        with pytest.warns(ps.AccuracyWarning, match="loses mass"):
            ps.solve(ps.Langevin("x^2/2"), ps.Gaussian(0, 1), 0.2, grid=grid, path=tmp_path)


def test_a_deleted_frame_is_solved_again(tmp_path):
    expected = ps.solve(*K2, [1, 2, 3])
    expected.save(tmp_path)
    (tmp_path / "frame-000001.nc").unlink()
    with pytest.raises(ps.StorageError, match="frame-000001.nc is missing"):
        ps.load(tmp_path)
    assert_identical(ps.solve(*K2, [1, 2, 3], path=tmp_path), expected)


@pytest.mark.parametrize("fault", ["truncated", "another release", "another layout", "pickled"])
def test_a_checkpoint_of_no_use_is_set_aside(fault, tmp_path, monkeypatch, always_checkpoint):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_before(patch, "frame-000001.nc", KeyboardInterrupt())
        ps.solve(*K2, [1, 2], path=tmp_path)
    file, frame = tmp_path / "checkpoint.npz", (tmp_path / "frame-000000.nc").stat()
    with np.load(file) as stored:
        arrays = dict(stored)
    if fault == "truncated":
        file.write_bytes(file.read_bytes()[:2000])
    elif fault == "another layout":
        np.savez(file, **{name: array for name, array in arrays.items() if "march." not in name})
    else:
        np.savez(file, **arrays | ({"release": "0.0.1"} if fault == "another release" else {"state.x": np.array(len)}))
    with pytest.warns(RuntimeWarning, match="checkpoint.npz cannot be used"):
        assert_identical(ps.solve(*K2, [1, 2], path=tmp_path), ps.solve(*K2, [1, 2]))
    assert (tmp_path / "frame-000000.nc").stat().st_mtime_ns == frame.st_mtime_ns


@pytest.mark.parametrize("file", ["frame-000001.nc", "checkpoint.npz"])
def test_a_full_disk_is_named_and_loses_nothing(file, tmp_path, monkeypatch, always_checkpoint):
    with (
        monkeypatch.context() as patch,
        pytest.raises(ps.StorageError, match=f"{file}.*disk or a quota is full") as stop,
    ):
        stop_before(patch, file, OSError(errno.ENOSPC, "No space left on device"))
        ps.solve(*K2, [0, 1], path=tmp_path)
    assert stop.value.errno == errno.ENOSPC and not list(tmp_path.glob(".*"))
    assert ps.load(tmp_path).at(0).mean == pytest.approx([-1, 0], abs=1e-5)
    assert_identical(ps.solve(*K2, [0, 1], path=tmp_path), ps.solve(*K2, [0, 1]))


def test_an_interrupt_carries_the_outputs_of_a_run_in_memory():
    def observable(x):
        if abs(x.mean() + 1) > 0.3:  # the grid has spread to the other well
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt) as stop:
        ps.solve(*K2, [0.1, 5], observables={"x": observable})
    assert stop.value.solution.times.tolist() == [0.1]
    assert "Unfinished: 1 of 2" in repr(stop.value.solution)


def test_a_problem_that_fails_at_once_leaves_its_folder_free(tmp_path):
    with pytest.raises(ValueError, match="outside"):
        ps.solve(*K2, 1, grid=ps.Grid(position=(50, 60, 16), velocity=(-5, 5, 16)), path=tmp_path)
    assert ps.solve(*K2, 1, path=tmp_path).mass == pytest.approx(1, abs=1e-4)


@pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")
def test_real_signals_and_a_real_size_limit_lose_nothing(tmp_path):
    """One run meets Ctrl-C, then files that cannot grow, then a kill."""
    times = np.linspace(0, 12, 49)
    script = f"""if True:
        import resource, signal, numpy as np, pdesolve as ps
        from pdesolve.results.storage import checkpoints
        checkpoints.LEAST_INTERVAL = 0.05
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = ps.Langevin({WELL!r}, preconditioner="covariance")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        for size in (limits[0], 5000, limits[0]):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
            try:
                ps.solve(model, ps.Gaussian(-1, 0.09), np.linspace(0, 12, 49), path={str(tmp_path)!r})
            except (KeyboardInterrupt, ps.StorageError) as stop:
                print(type(stop).__name__, len(stop.solution.times), flush=True)
    """
    expected = ps.solve(*K2, times)

    def wait_for(index):
        while not (tmp_path / f"frame-{index:06d}.nc").exists():
            assert child.poll() is None
            time.sleep(0.002)

    root = Path(ps.__file__).parents[1]
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, cwd=root) as child:
        wait_for(3)
        child.send_signal(signal.SIGINT)
        (interrupt, before), (full, after) = child.stdout.readline().split(), child.stdout.readline().split()
        wait_for(int(after) + 3)
        child.kill()
    assert (interrupt, full) == ("KeyboardInterrupt", "StorageError") and 3 <= int(before) <= int(after)
    assert int(after) < len(ps.load(tmp_path).times) < len(times)
    assert_identical(ps.solve(*K2, times, path=tmp_path), expected)


def test_an_interrupt_as_a_write_begins_does_not_close_the_file_under_it(tmp_path, monkeypatch):
    """Nobody waits for that writer, and HDF5 crashes the process if it loses its file."""
    start, writers = threading.Thread.start, []

    def interrupted(thread):
        start(thread)
        writers.append(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "LEAST_INTERVAL", np.inf)
        patch.setattr(threading.Thread, "start", interrupted)
        ps.solve(*K2, 1, path=tmp_path)
    writers[0].join()
    assert_identical(ps.load(tmp_path), ps.solve(*K2, 1))


def test_memory_does_not_grow_with_the_outputs(tmp_path):
    grid = ps.Grid(position=(-7, 7, 256), velocity=(-7, 7, 256))

    def peak(count, path):
        tracemalloc.start()
        times = 0.01 * np.arange(1, count + 1)
        solution = ps.solve(ps.Langevin("x^2/2"), ps.Gaussian(1, 0.5), times, grid=grid, path=path)
        for t in times:
            solution.at(t).pdf([0, 0])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size / (8 * grid.size)

    peak(1, tmp_path / "warm")
    few, many = peak(3, tmp_path / "few"), peak(15, tmp_path / "many")
    assert many < few + 1 < peak(15, None) - 10
