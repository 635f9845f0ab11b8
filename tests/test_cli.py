"""The command line gives the library's results, and an exit status that a script can act on."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from stored_runs import assert_identical

import pdesolve as ps
from pdesolve.cli import main

HARMONIC = ["x^2/2", "--mean", "1", "--time", "1"]


@pytest.fixture
def call(capsys):
    """Gives the status, and what went to standard output (decoded, with --json) and to standard error."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return stop.value.code, json.loads(out) if "--json" in arguments else out, err

    return run


@pytest.fixture
def stored(tmp_path):
    ps.solve(ps.Langevin("x^2/2"), ps.Gaussian(1, 0.25), [0.5, 1], path=tmp_path / "run")
    return tmp_path / "run"


def test_the_main_job_prints_a_verdict_and_stores_the_run(call, tmp_path):
    flags = ["--time", 5, "--mean", -1, "--cov", 0.09, "--preconditioner", "covariance", "--particles", "1e4"]
    status, out, err = call("run", "(x^2-1)^2", *flags, "--out", tmp_path)
    assert (status, err) == (0, "") and "Consistent" in out and "-0.5407" in out
    assert ps.load(tmp_path).mean[0] == pytest.approx([-0.54072705, 0.17982385], abs=1e-4)
    assert {file.name for file in tmp_path.glob("*.png")} == {"solution.png", "comparison.png"}


@pytest.mark.parametrize(
    "flags, model, start",
    [
        (
            ["-x^2 + x^4", "--friction", 2, "--temperature", 0.5, "--velocity", "-x/2", "--velocity-cov", 0.3],
            lambda: ps.Langevin("-x^2 + x^4", friction=2, temperature=0.5),
            ps.Gaussian(0, 0.25, velocity="-x/2", velocity_cov=0.3),
        ),
        (
            ["x^2 + y^2", "--preconditioner", "1,0;0.5,1", "--cov", "[[1, 0.2], [0.2, 1]]", "--mean", "-1,1"],
            lambda: ps.Langevin("x^2 + y^2", preconditioner=[[1, 0], [0.5, 1]]),
            ps.Gaussian([-1, 1], [[1, 0.2], [0.2, 1]]),
        ),
        (["x^2 + y^2", "--equation", "overdamped"], lambda: ps.Overdamped("x^2 + y^2"), ps.Gaussian([0, 0], 0.25)),
        (
            ["x^2", "--equation", "hydrodynamic", "--closure", "isothermal", "--drag", 2],
            lambda: ps.Hydrodynamic(ps.Langevin("x^2"), closure="isothermal", drag=2),
            ps.Gaussian(0, 0.25),
        ),
    ],
)
def test_the_flags_pose_the_problem_of_the_library_call(flags, model, start, call, tmp_path, monkeypatch):
    monkeypatch.setattr("pdesolve.cli.Report.draw", lambda *arguments: None)
    status, out, _ = call("run", *flags, "--time", 0.2, "--outputs", 2, "--tol", 1e-2, "--out", tmp_path, "--json")
    expected = ps.solve(model(), start, [0.1, 0.2], tol=1e-2)
    assert status == out["status"] == 0 and out["solution"]["cov"] == expected.cov.tolist()
    assert_identical(ps.load(tmp_path), expected)


def test_compare_gives_its_verdict_as_the_status(call, stored, tmp_path):
    draws = ps.exact(ps.Langevin("x^2/2"), ps.Gaussian(1, 0.25), 0.5).at(0.5).sample(5000, seed=0)
    table = np.column_stack([np.arange(5000), draws])
    np.savetxt(file := tmp_path / "draws.csv", table, delimiter=",", header="step,q,p", comments="")
    status, out, _ = call("compare", stored, file, "--time", 0.5, "--columns", "q,p", "--json")
    assert status == 0 and out["comparison"]["consistent"] and out["files"] == [str(stored / "comparison-draws.png")]
    status, out, _ = call("compare", stored, file, "--equilibrium", "--columns", "1")
    assert status == 1 and "Inconsistent" in out


def test_plot_draws_an_output_and_an_animation(call, stored, tmp_path):
    assert call("plot", stored, "--time", 1, "--figure", tmp_path / "a.pdf", "--gif", tmp_path / "a.gif")[0] == 0
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 2 and (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_convergence_stores_a_study_that_plot_reads(call, tmp_path):
    flags = [*HARMONIC, "--order", 3, "--levels", "40,60,90", "--out", tmp_path]
    status, out, _ = call("convergence", *flags, "--json")
    assert status == 0 and out["study"]["orders"][-1] == pytest.approx(3, abs=0.4)
    assert call("plot", tmp_path, "--json")[1]["study"] == out["study"]
    assert call("convergence", *flags)[:2] == (2, "")


def test_particle_limit_gives_the_numbers_of_the_library(call):
    flags = [*HARMONIC, "--preconditioner", "covariance", "--sizes", "8,16,32", "--replicas", 200, "--seed", 3]
    model, start = ps.Langevin("x^2/2", preconditioner="covariance"), ps.Gaussian(1, 0.25)
    expected = ps.particle_limit(model, start, 1, sizes=[8, 16, 32], replicas=200, seed=3)
    assert call("particle-limit", *flags, "--json")[1]["study"]["fluctuation_rate"] == expected.fluctuation_rate


@pytest.mark.parametrize(
    "arguments, named",
    [
        (["run", "x^2 + q", "--time", 1], "'q'"),
        (["run", "x^2", "--time", "2,1"], "increasing"),
        (["run", "x^2", "--time", "soon"], "--time"),
        (["run", "x^2"], "time"),
        (["run", *HARMONIC, "--friction", -1], "friction"),
        (["run", *HARMONIC, "--cov", "[1, null]"], "cov"),
        (["run", *HARMONIC, "--preconditioner", "cov"], "covariance"),
        (["run", *HARMONIC, "--closure", "isothermal"], "--closure"),
        (["run", *HARMONIC, "--particles", 100, "--keep", "moments"], "--keep"),
        (["run", *HARMONIC, "--particles", 10.5], "--particles"),
        (["run", *HARMONIC, "--correction"], "--particles"),
        (["run", *HARMONIC, "--figure", "nowhere/a.png"], "figure"),
        (["run", *HARMONIC, "--out", "run"], "another problem"),
        (["run", *HARMONIC, "--out", "."], "other files"),
        (["compare", "run", "absent.csv"], "absent.csv"),
        (["compare", "run", "absent.csv", "--time", 7], "t = 7"),
        (["plot", "absent"], "does not exist"),
        (["convergence", *HARMONIC, "--refine", "mesh"], "refine"),
    ],
)
def test_bad_input_is_named_with_status_2(arguments, named, call, stored, monkeypatch):
    monkeypatch.chdir(stored.parent)
    status, out, err = call(*arguments)
    assert (status, out) == (2, "") and named in err and "Traceback" not in err


def test_a_missed_tolerance_has_status_1_and_gives_what_was_reached(call):
    flags = ["--time", "0,200", "--mean", 1.5, "--cov", 0.01, "--friction", 0, "--patience", 1e-6]
    status, out, err = call("run", "(x^2-1)^2", *flags, "--json")
    assert status == out["status"] == 1 and out["error"] in err and out["solution"]["times"] == [0]


@pytest.mark.parametrize("error, expected", [(KeyboardInterrupt, 130), (ZeroDivisionError, 3)])
def test_an_interrupt_or_a_fault_does_not_read_as_a_verdict(error, expected, call, monkeypatch):
    def solve(*arguments, **options):
        raise error

    monkeypatch.setattr(ps, "solve", solve)
    assert call("run", *HARMONIC)[0] == expected


def test_help_imports_nothing_heavy():
    script = """if True:
        import atexit, sys
        atexit.register(lambda: print({"numpy", "scipy", "numba", "sympy", "matplotlib", "h5py"} & set(sys.modules)))
        from pdesolve.cli import main
        main(["run", "--help"])
    """
    out = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=Path(ps.__file__).parents[1])
    assert "preconditioner" in out and out.endswith("set()\n")


def test_the_examples_of_the_manual_run(call, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs" / "command-line.md").read_text(encoding="utf-8")
    commands = [shlex.split(line)[1:] for line in manual.splitlines() if line.startswith("pdesolve ")]
    monkeypatch.chdir(tmp_path)
    np.savetxt("samples.csv", np.random.default_rng(0).normal(0, [1, 0.5**0.5, 9], (2000, 3)), delimiter=",")
    assert [call(*command)[0] for command in commands] == [0] * 7
    assert {"plane.gif", "snapshot-5.png", "convergence.png"} < {file.name for file in tmp_path.rglob("*")}
