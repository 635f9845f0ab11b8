"""The command line: flags in, a library call, a table out. The library is imported only once a command runs."""

import json
import math
import re
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import pdesolve as ps

from . import flags as f

REJECTED, BAD_INPUT, FAULT, INTERRUPTED = 1, 2, 3, 130
KEYS = {  # of the JSON, by the class of the result
    "solution": "axes times mean cov mass error_estimate observables method crossing_time",
    "particles": "axes times mean cov n replicas steps",
    "comparison": "consistent p_value level times total_variation noise_floor w1 notes",
}

app = typer.Typer(
    help="Solve the mean-field limit of a Langevin sampler to a tolerance, and check particles against it.",
    epilog="Exit status: 0, or 1 for an inconsistent verdict or a missed tolerance, or 2 for bad input.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def main(arguments: Sequence[str] | None = None) -> None:
    given = sys.argv[1:] if arguments is None else arguments
    # A space keeps a formula such as -x^2 + x^4 from being read as a flag.
    app([f" {text}" if re.match(r"-(?!-).*[\^*(]", text) else text for text in given], prog_name="pdesolve")


class Report:
    """What a command has found: printed as it comes, or at the end as one JSON object."""

    def __init__(self, as_json: bool) -> None:
        self.as_json, self.status = as_json, 0
        self.data: dict[str, Any] = {"files": [], "warnings": []}

    def add(self, result: Any) -> None:
        key, entries = _entries(result)
        self.data[key] = entries
        if not entries.get("consistent", True):
            self.status = REJECTED
        if not self.as_json:
            print(result, end="\n\n", flush=True)

    def wrote(self, path: Path) -> None:
        self.data["files"].append(str(path))
        if not self.as_json:
            print(f"Wrote {path}")

    def draw(self, result: Any, figure: Path | None, folder: Path | None, name: str) -> None:
        if path := figure or (folder and folder / f"{name}.png"):
            result.plot().savefig(path)
            self.wrote(path)

    def warn(self, message: Warning | str, *details: Any, **more: Any) -> None:
        self.data["warnings"].append(str(message))
        print(f"Warning: {message}", file=sys.stderr)

    def fail(self, status: int, message: object) -> None:
        self.status, self.data["error"] = status, str(message)
        print(f"Error: {message}", file=sys.stderr)


@contextmanager
def _reporting(as_json: bool) -> Iterator[Report]:
    """Turn what happens within into output and an exit status."""
    report = Report(as_json)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = report.warn
            yield report
    except (ValueError, TypeError, OSError, MemoryError) as error:
        report.fail(BAD_INPUT, error)
    except ps.AccuracyError as error:
        if error.solution is not None:
            report.add(error.solution)
        report.fail(REJECTED, error)
    except KeyboardInterrupt:
        report.fail(INTERRUPTED, "interrupted. A run with --out keeps what it solved, and the same command resumes it")
    except Exception as error:  # Python's own status would read as a verdict
        traceback.print_exc()
        report.fail(FAULT, f"this is a fault in pdesolve: {error!r}")
    if as_json:
        print(json.dumps(_plain({"status": report.status, **report.data})))
    raise typer.Exit(report.status)


def _entries(result: Any) -> tuple[str, dict[str, Any]]:
    if hasattr(result, "to_dict"):
        return "study", result.to_dict()
    key = next(key for key in KEYS if isinstance(result, getattr(ps, key.title())))
    return key, {name: getattr(result, name) for name in KEYS[key].split() if hasattr(result, name)}


def _plain(value: Any) -> Any:
    """As strict JSON has it: lists for arrays, and null for a number that is not finite."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@app.command()
@f.with_problem
def run(
    problem: f.ProblemFlags,
    time: f.Times,
    outputs: Annotated[int | None, typer.Option(min=1, help="Reach --time in this many equal outputs.")] = None,
    tol: Annotated[float | None, typer.Option(help="The error allowed. By default 1e-4, in L1.")] = None,
    keep: Annotated[str, typer.Option(help="density, position or moments.")] = "density",
    patience: Annotated[float, typer.Option(help="Multiplies the work that fine filaments may take.")] = 1,
    device: Annotated[str, typer.Option(help="cpu, or cuda for the kinetic equation on a GPU.")] = "cpu",
    particles: Annotated[float | None, typer.Option(min=1, help="Check against this many particles.")] = None,
    replicas: Annotated[int | None, typer.Option(min=1, help="Independent ensembles of that size.")] = None,
    correction: f.Correction = False,
    seed: f.Seed = 0,
    level: f.Level = 0.01,
    out: Annotated[Path | None, typer.Option(help="A folder for the run. The same command resumes it.")] = None,
    figure: f.Figure = None,
    as_json: f.Json = False,
) -> None:
    """Solve the equation, and check it against particles."""
    with _reporting(as_json) as report:
        (model, start), times = problem.build(), f.read_times(time, outputs)
        if particles and not particles.is_integer():
            raise ValueError(f"--particles must be a whole number, such as 1e5, but is {particles:g}")
        if particles and keep == "moments":
            raise ValueError("--particles are compared with the density, which --keep moments drops: leave one out")
        if not particles and (replicas or correction):
            raise ValueError("--replicas and --correction describe particles: give their number with --particles")
        solution = ps.solve(model, start, times, tol=tol, keep=keep, patience=patience, path=out, device=device)
        report.add(solution)
        report.draw(solution, None if particles else figure, out, "solution")
        if particles:
            size: Any = particles
            ensemble = ps.simulate(model, start, times, size, seed=seed, replicas=replicas, correction=correction)
            report.add(verdict := ps.compare(solution, ensemble, level=level, seed=seed))
            report.draw(verdict, figure, out, "comparison")


@app.command()
def compare(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A stored run.")],
    samples: Annotated[Path, typer.Argument(help="A .npy, .npz or delimited text file, or stored particles.")],
    time: Annotated[float | None, typer.Option(help="The output to compare with. By default the last.")] = None,
    equilibrium: Annotated[bool, typer.Option("--equilibrium", help="Compare with the model's equilibrium.")] = False,
    columns: Annotated[str | None, typer.Option(help="Names, or numbers from 0, with commas between.")] = None,
    key: Annotated[str | None, typer.Option(help="The array to take from an .npz file.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, where it is ambiguous.")] = None,
    encoding: Annotated[str, typer.Option(help="Of a text file.")] = "utf-8-sig",
    layout: Annotated[
        str | None, typer.Option(help="Of a 3-D array: chain,draw, draw,chain or replica,particle.")
    ] = None,
    seed: f.Seed = 0,
    level: f.Level = 0.01,
    figure: f.Figure = None,
    as_json: f.Json = False,
) -> None:
    """Test your own sampler's draws against a stored run."""
    with _reporting(as_json) as report:
        solution = ps.load(folder, verify=False)
        if not isinstance(solution, ps.Solution):
            raise ValueError(f"{folder} holds no solution: give a folder that 'pdesolve run --out' wrote")
        if equilibrium and time is not None:
            raise ValueError("--equilibrium and --time name different laws: leave one out")
        law = (
            ps.equilibrium(solution.model) if equilibrium else solution.at(solution.times[-1] if time is None else time)
        )
        options: dict[str, Any] = {"key": key, "decimal": decimal, "encoding": encoding}
        draws = ps.load(samples) if samples.is_dir() else ps.read_samples(samples, f.read_columns(columns), **options)
        report.add(verdict := ps.compare(law, draws, level=level, seed=seed, layout=layout))
        report.draw(verdict, figure, folder, f"comparison-{samples.stem}")


@app.command()
@f.with_problem
def convergence(
    problem: f.ProblemFlags,
    time: f.Time,
    refine: Annotated[str, typer.Option(help="space, time or tolerance.")] = "space",
    order: Annotated[int | None, typer.Option(help="Of the scheme in space.")] = None,
    levels: Annotated[str | None, typer.Option(help="Cells per axis, steps or tolerances, such as 32,64,128.")] = None,
    out: f.StudyFolder = None,
    figure: f.Figure = None,
    as_json: f.Json = False,
) -> None:
    """Measure how the error falls as the grid, the step or the tolerance is refined."""
    with _reporting(as_json) as report:
        options = {"refine": refine, "order": order, "levels": levels and f.read_list(levels, "--levels")}
        _study(report, "convergence", out, figure, *problem.build(), time, **options)


@app.command()
@f.with_problem
def particle_limit(
    problem: f.ProblemFlags,
    time: f.Time,
    sizes: Annotated[str, typer.Option(help="Of the ensembles.")] = "8,16,32,64,128",
    replicas: Annotated[int, typer.Option(min=2, help="Ensembles of each size.")] = 4000,
    observable: Annotated[str | None, typer.Option(help="A formula.")] = None,
    correction: f.Correction = False,
    seed: f.Seed = 0,
    out: f.StudyFolder = None,
    figure: f.Figure = None,
    as_json: f.Json = False,
) -> None:
    """Measure how an ensemble's fluctuation and bias fall with its size."""
    with _reporting(as_json) as report:
        options = {"replicas": replicas, "observable": observable, "correction": correction, "seed": seed}
        _study(
            report,
            "particle_limit",
            out,
            figure,
            *problem.build(),
            time,
            sizes=f.read_list(sizes, "--sizes"),
            **options,
        )


def _study(report: Report, name: str, out: Path | None, figure: Path | None, *arguments: Any, **options: Any) -> None:
    from .results.storage.folder import require_vacant

    if out:
        require_vacant(out)
    report.add(study := getattr(ps, name)(*arguments, **options))
    if out:
        study.save(out)
    report.draw(study, figure, out, name)


@app.command()
def plot(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A stored run or study.")],
    time: Annotated[float | None, typer.Option(help="Draw this output alone.")] = None,
    gif: Annotated[Path | None, typer.Option(help="Write an animation of the outputs to this file.")] = None,
    figure: f.Figure = None,
    as_json: f.Json = False,
) -> None:
    """Print and draw a stored run or study, finished or not."""
    with _reporting(as_json) as report:
        report.add(result := ps.load(folder))
        is_run = isinstance(result, ps.Solution)
        if not hasattr(result, "plot") or (not is_run and (gif or time is not None)):
            raise ValueError(f"{folder} holds no solution to draw: particles are drawn by 'pdesolve compare'")
        if time is None:
            report.draw(result, figure, folder, "solution" if is_run else result.kind)
        else:
            report.draw(result.at(time), figure, folder, f"snapshot-{time:g}")
        if gif:
            result.animate(gif)
            report.wrote(gif)
