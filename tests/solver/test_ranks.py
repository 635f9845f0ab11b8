"""`solve(comm=…)` on real MPI ranks, against the run in one process."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rank_jobs
import xarray
from rank_jobs import STORED, read

import pdesolve as ps
from pdesolve.results.storage import checkpoints

JOBS = {1: ["solutions", "memory"], 2: ["solutions", "memory"], 3: ["solutions", "failures", "storage"]}
JOBS[4] = ["solutions", "memory"]


def mpiexec(ranks, *arguments, **options):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, *arguments]
    root = {"PYTHONPATH": str(Path(ps.__file__).parents[1])}
    return subprocess.run(command, env=os.environ | root, timeout=280, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def serial():
    """Made first, which also compiles the kernels once for all the ranks."""
    return rank_jobs.solutions(None, None)


@pytest.fixture(scope="module")
def launch(serial, tmp_path_factory):
    """Gives the folder of the launch with so many ranks, and what each of them saw."""
    launched = {}

    def launch(ranks):
        if ranks not in launched:
            folder = tmp_path_factory.mktemp("ranks")
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(checkpoints, "LEAST_INTERVAL", 0)
                patch.setattr(checkpoints, "MOST_OVERHEAD", np.inf)
                for name in ("finished", "relay") if "storage" in JOBS[ranks] else ():
                    rank_jobs.stop_stored(folder / name, 1)
            result = mpiexec(ranks, rank_jobs.__file__, folder, *JOBS[ranks])
            assert result.returncode == 0, result.stderr
            files = [folder / f"rank-{rank}.pickle" for rank in range(ranks)]
            launched[ranks] = folder, [pickle.loads(file.read_bytes()) for file in files]
        return launched[ranks]

    return launch


def assert_agree(seen, expected):
    for key, value in seen.items():
        np.testing.assert_allclose(value, expected[key], rtol=0, atol=1e-12, err_msg=str(key), strict=True)


@pytest.mark.parametrize("name", [*rank_jobs.PROBLEMS, "from a snapshot", "from an exact law"])
@pytest.mark.parametrize("ranks", JOBS)
def test_every_rank_gets_the_serial_result(launch, serial, ranks, name):
    for rank, results in enumerate(launch(ranks)[1]):
        seen = results["solutions"][name]
        assert set(serial[name]) - set(seen) <= ({"values"} if rank else set())
        assert_agree(seen, serial[name])


def test_peak_memory_falls_in_proportion(launch):
    one, two, four = (max(results["memory"] for results in launch(ranks)[1]) for ranks in (1, 2, 4))
    assert 3 < one < 3.5 and two < 0.57 * one and four < 0.32 * one


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("one rank", Exception, "the last rank alone"),
        ("bad input on one rank", ValueError, "tol must be"),
        ("other starts", ValueError, "do not agree"),
        ("other potentials", ValueError, "do not agree"),
        ("ctrl-c", KeyboardInterrupt, ""),
        ("memory", ps.AccuracyError, "GB of memory"),
        ("folder", ps.StorageError, "notes.txt"),
        ("equation", ValueError, "overdamped equation"),
        ("no model on one rank", TypeError, "model must be"),
        ("both back ends", ValueError, "leave one of them out"),
        ("values", ValueError, "spread over the ranks"),
        ("save", ValueError, "path="),
    ],
)
def test_a_failure_anywhere_ends_every_rank_with_its_message(launch, name, kind, words):
    for results in launch(3)[1]:
        raised, message, _ = results["failures"][name]
        assert issubclass(raised, kind) and words in message


def test_the_ranks_go_on_after_failures(launch):
    folder, results = launch(3)
    assert not any(seen["failures"]["afterwards"].any() for seen in results) and not (folder / "never").exists()


def test_an_uncaught_error_on_one_rank_ends_the_job():
    script = """if True:
        from mpi4py import MPI
        import pdesolve as ps
        ps.solve(ps.Langevin("x^2"), ps.Gaussian(0, 1), -1 if MPI.COMM_WORLD.rank else 1, comm=MPI.COMM_WORLD)
    """
    result = mpiexec(2, "-c", script)
    assert result.returncode != 0 and "ValueError on rank 1" in result.stderr


def test_ranks_resume_the_run_of_one_process_and_it_opens_with_none(launch):
    (folder, results), expected = launch(3), ps.solve(*STORED)
    for seen in results:
        assert_agree(seen["storage"]["finished"], read(expected))
        assert seen["storage"]["work"] == expected.work
    loaded = ps.load(folder / "finished")
    assert_agree(read(loaded) | {"all": loaded.at(3).values}, read(expected) | {"all": expected.at(3).values})
    frame = xarray.load_dataset(folder / "finished" / "frame-000002.nc")
    np.testing.assert_array_equal(frame["density"], loaded.at(3).values)


def test_one_process_resumes_the_run_of_the_ranks(launch, monkeypatch):
    (folder, results), expected = launch(3), ps.solve(*STORED)
    assert all(seen["storage"]["stop"][2].tolist() == [0.5, 1] for seen in results)
    monkeypatch.setattr("pdesolve.solver.kinetic.march.March.step", None)  # the checkpoint is at the last output
    assert_agree({"all": ps.solve(*STORED, path=folder / "relay").at(3).values}, {"all": expected.at(3).values})


def test_the_case_in_three_dimensions_starts_under_mpiexec(serial, tmp_path):
    case = Path(__file__).parents[2] / "cases" / "three_dimensions.py"
    result = mpiexec(2, case, "--tol", "0.03", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("on 2 ranks") == 1 and (tmp_path / "figures" / "three_dimensions.png").exists()
