"""The flags that several commands share, and how their text is read."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import pdesolve as ps

MOST_OUTPUTS = 10**6


def _check_level(level: float) -> float:
    if not 0 < level < 1:
        raise typer.BadParameter("it must lie between 0 and 1")
    return level


def _check_figure(path: Path | None) -> Path | None:
    if path and not (path.suffix.lower() in (".png", ".pdf", ".svg", ".eps", ".jpg") and path.parent.is_dir()):
        raise typer.BadParameter("give a .png, .pdf, .svg, .eps or .jpg file, in a folder that exists")
    return path


Time = Annotated[float, typer.Option(help="The time at which the error is measured.")]
Times = Annotated[list[str], typer.Option(metavar="T", help="The output times, with commas between or repeated.")]
Seed = Annotated[int, typer.Option(min=0, help="Of the random numbers.")]
Level = Annotated[float, typer.Option(callback=_check_level, help="How often a right model may be rejected.")]
Correction = Annotated[bool, typer.Option("--correction", help="Add the finite-ensemble correction.")]
StudyFolder = Annotated[Path | None, typer.Option(help="A new folder for the study and its figure.")]
Figure = Annotated[Path | None, typer.Option(callback=_check_figure, help="The figure's file, if not in the folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and no table.")]


def _model(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Model")


def _start(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Gaussian start")


@dataclass(frozen=True)
class ProblemFlags:
    potential: Annotated[str, typer.Argument(help="A formula in x, y, z, such as '(x^2 - 1)^2'.")]
    equation: Annotated[str, _model("kinetic, overdamped or hydrodynamic.")] = "kinetic"
    friction: Annotated[float | None, _model("By default 1.")] = None
    temperature: Annotated[float, _model("Of the target exp(-U/temperature).")] = 1
    preconditioner: Annotated[str | None, _model("L: covariance, a number, or a matrix such as '1,0;0.5,2'.")] = None
    closure: Annotated[str | None, _model("Hydrodynamic: isokinetic (the default) or isothermal.")] = None
    drag: Annotated[float | None, _model("Hydrodynamic: by default the friction.")] = None
    mean: Annotated[str, _start("A number, or a vector such as 1,-1.")] = "0"
    cov: Annotated[str, _start("A variance, a diagonal or a matrix. 0 is a point.")] = "0.25"
    velocity: Annotated[str, _start("A number, a vector, or formulas with ';' between.")] = "0"
    velocity_cov: Annotated[str | None, _start("By default the temperature. 0 is cold.")] = None

    def build(self) -> tuple[Any, Any]:
        """The model and the start."""
        model = self._dynamics()
        mean, cov = read_numbers(self.mean, "--mean"), read_numbers(self.cov, "--cov")
        if not isinstance(mean, list) and not isinstance(cov, list):
            mean = [mean] * model.least_dim
        try:
            velocity = read_numbers(self.velocity, "--velocity")
        except ValueError:
            velocity = self.velocity.split(";")
        spread = self.velocity_cov and read_numbers(self.velocity_cov, "--velocity-cov")
        return model, ps.Gaussian(mean, cov, velocity=velocity, velocity_cov=spread)

    def _dynamics(self) -> Any:
        served = {"kinetic": ["friction"], "overdamped": [], "hydrodynamic": ["friction", "closure", "drag"]}
        if self.equation not in served:
            raise ValueError(f"--equation must be one of {', '.join(served)}, but is {self.equation!r}")
        given = {name: value for name in served["hydrodynamic"] if (value := getattr(self, name)) is not None}
        if unused := [name for name in given if name not in served[self.equation]]:
            raise ValueError(f"the {self.equation} equation has no --{unused[0]}: leave it out, or change --equation")
        U = self.potential.strip()
        L: Any = self.preconditioner
        if L is not None and not L.isalpha():
            L = read_numbers(L, "--preconditioner")
        if self.equation == "overdamped":
            return ps.Overdamped(U, temperature=self.temperature, preconditioner=L)
        friction = given.pop("friction", 1)
        model = ps.Langevin(U, friction=friction, temperature=self.temperature, preconditioner=L)
        return model if self.equation == "kinetic" else ps.Hydrodynamic(model, **given)


def with_problem(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `ProblemFlags`, which it receives together as its first argument."""
    shared = inspect.signature(ProblemFlags).parameters
    parameters = [*shared.values(), *list(inspect.signature(command).parameters.values())[1:]]

    def expanded(**given: Any) -> None:
        command(ProblemFlags(**{name: given.pop(name) for name in shared}), **given)

    expanded.__name__, expanded.__doc__ = command.__name__, command.__doc__
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(expanded)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    return expanded


def read_numbers(text: str, flag: str) -> Any:
    """A number, a vector such as 1,2, or a matrix such as 1,0;0,2. JSON's brackets do as well."""
    try:
        if text.lstrip().startswith("["):
            return json.loads(text)
        rows = [[float(item) for item in row.split(",")] for row in text.split(";")]
    except (ValueError, RecursionError):
        raise ValueError(f"{flag} takes numbers, such as 0.5 or 1,2 or '1,0;0,2', but is {text[:80]!r}") from None
    return rows if len(rows) > 1 else rows[0] if len(rows[0]) > 1 else rows[0][0]


def read_list(text: str, flag: str) -> list[Any]:
    numbers = read_numbers(text, flag)
    return numbers if isinstance(numbers, list) else [numbers]


def read_times(texts: list[str], outputs: int | None) -> list[Any]:
    times = [time for text in texts for time in read_list(text, "--time")]
    if outputs is None:
        return times
    if len(times) != 1 or outputs > MOST_OUTPUTS:
        raise ValueError(f"--outputs spaces up to {MOST_OUTPUTS:,} times evenly as far as one --time: give just one")
    return [times[0] * i / outputs for i in range(1, outputs)] + times


def read_columns(text: str | None) -> list[Any] | None:
    return (
        None if text is None else [int(name) if name.strip().isdecimal() else name.strip() for name in text.split(",")]
    )
