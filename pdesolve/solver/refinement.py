"""Refining each part of a discretisation until none of them changes the answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from ..errors import AccuracyError

Answer = TypeVar("Answer")
Levels = Mapping[str, int]


class Refinement(Generic[Answer]):
    """Holds the `answer` at `levels`, and in `finer` the answers with one part raised by one level.

    `solve` raises `AccuracyError` for levels that it cannot afford. `stuck` then names the part that was raised, and
    `last` has, for each part, the pair of answers from when it was last tried. `checks` are parts that are tried only
    when the others have settled.
    """

    def __init__(self, solve: Callable[[Levels], Answer], parts: Sequence[str], checks: Sequence[str] = ()) -> None:
        self._solve, self.levels, self.stuck = solve, dict.fromkeys([*parts, *checks], 0), ""
        self.parts, self.checks = parts, checks
        self._known: dict[tuple[int, ...], Answer] = {}
        self.answer = self.solve(self.levels)
        self.finer: dict[str, Answer] = {}
        self.last: dict[str, tuple[Answer, Answer]] = {}
        self._path = [(self.levels, self.answer)]

    def solve(self, levels: Levels) -> Answer:
        if (key := tuple(levels.values())) not in self._known:
            self._known[key] = self._solve(levels)
        return self._known[key]

    def settle(self, agree: Callable[[str, Answer, Answer], Any]) -> None:
        """Raise the parts in turn, until `agree(part, answer, finer)` holds for each of them at the same levels."""
        while True:
            rough = [part for part in self.parts if self._raised(part, agree)]
            if not rough and not any(self._raised(part, agree) for part in self.checks):
                return
            while rough:
                rough = [part for part in rough if self._raised(part, agree)]

    def leaps_agree(self, leaps: Levels, agree: Callable[[Answer, Answer], Any]) -> bool:
        """Whether raising parts by several levels at once, if that is affordable, agrees too. If not, go there."""
        levels = {part: level + leaps.get(part, 0) for part, level in self.levels.items()}
        try:
            far = self.solve(levels)
        except AccuracyError:
            return True
        if agree(self.answer, far):
            return True
        self._move(levels, far)
        return False

    def _raised(self, part: str, agree: Callable[[str, Answer, Answer], Any]) -> bool:
        levels = {**self.levels, part: self.levels[part] + 1}
        if part not in self.finer:
            self.stuck = part
            self.finer[part] = self.solve(levels)
            self.last[part] = self.answer, self.finer[part]
        if agree(part, self.answer, self.finer[part]):
            return False
        self._move(levels, self.finer[part])
        return True

    def _move(self, levels: Levels, answer: Answer) -> None:
        self.levels, self.answer, self.finer = dict(levels), answer, {}
        self._path.append((self.levels, self.answer))

    def retreat(self, agree: Callable[[Answer, Answer], Any]) -> None:
        """Go back to the coarsest levels whose answer is as good as the present one by a weaker test."""
        self.levels, self.answer = next((pair for pair in self._path if agree(pair[1], self.answer)), self._path[-1])
        self.finer, self._path = {}, [(self.levels, self.answer)]
