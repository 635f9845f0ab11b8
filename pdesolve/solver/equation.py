"""What the driver asks of an equation. Each one has a package here, named by `model.equation`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..models.problem import Problem
from ..results.solution import Frame, Solution
from .outputs import Recorder
from .settings import Settings

Checkpoint = dict[str, Any]  # numbers, and arrays or streams of numbers, by name


@dataclass
class Effort:
    """Cell updates so far. Work is counted, not timed, so that a run ends the same way on every machine."""

    work: int = 0
    strained: float = 0.0  # the part that counts against `patience`


class March(Protocol):
    """One run through time, at the local tolerance `tol`."""

    tol: float
    time: float

    @property
    def estimate(self) -> float:
        """The error so far, from the local errors."""

    @property
    def is_bound(self) -> bool:
        """Whether `estimate` can be trusted without a second run."""

    def step(self, until: float, on_time: Callable[[float], None]) -> None:
        """Take one segment. The last one ends at `until` exactly. `on_time` is told the time as it goes."""

    def checkpoint(self) -> Checkpoint: ...

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Make a new march go on, bit for bit, as the one that gave `saved` would."""


class Equation(Protocol):
    """Making one refuses what it cannot solve."""

    effort: Effort

    def __init__(self, problem: Problem, settings: Settings) -> None: ...

    @staticmethod
    def check_order(order: Any) -> int:
        """The spatial order, where None asks for the default."""

    @property
    def first_tol(self) -> float:
        """The local tolerance of the first march."""

    def begin(self, tol: float) -> March: ...

    def tolerance(self, march: Any) -> float:
        """The error that an output of `march` may have."""

    def error(self, march: Any, check: Any) -> float:
        """The error of `march`, judged against `check`, which has reached the same time at a looser tolerance."""

    def start_frame(self, recorder: Recorder) -> Frame: ...

    def frame(self, march: Any, error: float, recorder: Recorder) -> Frame: ...

    def complaints(self, march: Any) -> Iterator[str]:
        """What is wrong with a discretisation that the user fixed. `march` is None if no step was needed."""

    def solution(self, frames: Sequence[Frame]) -> Solution: ...
