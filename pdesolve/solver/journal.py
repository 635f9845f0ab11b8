"""Where the outputs of a run go: to memory, or to a folder from which the run can be resumed."""

from collections.abc import Mapping
from typing import Any

from ..results.solution import Frame, Solution
from .equation import Equation
from .settings import Settings
from .verified import VerifiedRun


class Journal:
    """Holds the outputs in memory."""

    def __init__(self, equation: Equation, settings: Settings, request: Mapping[str, Any]) -> None:
        self.equation, self.settings, self.request = equation, settings, request
        self.frames: list[Frame] = []
        self.complaints: list[str] = []

    def resume(self, count: int) -> tuple[VerifiedRun | None, range]:
        """The run to go on with, if there is one, and the outputs that it must pass through, out of `count`."""
        return None, range(count)

    def has(self, index: int) -> bool:
        return False

    def add(self, index: int, frame: Frame, complaints: list[str]) -> None:
        self.frames.append(frame)
        self.complaints = complaints

    def offer_checkpoint(self, index: int, run: VerifiedRun) -> None:
        """`run` is between two segments, on its way to output `index`."""

    def finish(self) -> None:
        """Every output is there."""

    def fail(self) -> None:
        """The problem cannot be solved as it was posed."""

    def solution(self) -> Solution:
        solution = self.equation.solution(self.frames)
        solution.request, solution.warnings = self.request, self.complaints
        return solution


class StoredJournal(Journal):
    """Writes each output to the folder `path` as it comes, and from time to time the state of the run."""

    def __init__(self, equation: Equation, settings: Settings, request: Mapping[str, Any], path: Any) -> None:
        from ..results.storage.checkpoints import Checkpoints
        from ..results.storage.folder import as_path
        from ..results.storage.runs import StoredSolution

        super().__init__(equation, settings, request)
        self.stored = StoredSolution.claim(as_path(path), super().solution(), settings.home)
        self.checkpoints = Checkpoints(self.stored.folder, settings.home)

    def resume(self, count: int) -> tuple[VerifiedRun | None, range]:
        missing = [index for index in range(count) if not self.has(index)]
        if not missing:
            return None, range(0)
        run: VerifiedRun | None = None

        def restore(state: Mapping[str, Any]) -> None:
            nonlocal run
            run = VerifiedRun(self.equation, self.settings)
            run.restore(state)

        index = self.checkpoints.restore(missing[0], restore)
        return (None, range(missing[-1] + 1)) if index is None else (run, range(index, missing[-1] + 1))

    def has(self, index: int) -> bool:
        return index in self.stored.frames

    def add(self, index: int, frame: Frame, complaints: list[str]) -> None:
        whole = None
        if index == len(self.stored.problem.times) - 1:
            whole = self.equation.solution([*(self.stored.frames[i] for i in range(index)), frame])
            whole.warnings = complaints
        self.stored.add(index, frame, self.equation.effort.work, whole)

    def offer_checkpoint(self, index: int, run: VerifiedRun) -> None:
        self.checkpoints.offer(index, run.checkpoint)

    def finish(self) -> None:
        self.checkpoints.clear()

    def fail(self) -> None:
        self.stored.folder.give_up()

    def solution(self) -> Solution:
        return self.stored.solution()
