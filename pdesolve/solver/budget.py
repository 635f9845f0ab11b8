"""The L1 error that a segment may add, and what it has added."""

from typing import NamedTuple

from ..models.arguments import Array

TIME_SHARE, SPACE_SHARE, LEAK_SHARE = 0.55, 0.35, 0.1  # of a segment's budget
INTERACTING_LEAKS = 0.25  # of the leaks' share: far out, a little mass weighs on the covariance, and so on L
AIM = 0.4  # the part of the shares for space and leaks that a grid is planned for
OPENING_BUDGET = 0.25  # of tol, for the first segment of a sharp start
LEAST_BUDGET = 0.02  # of tol, for a full segment; a long run leans on old errors fading, and is checked for it


class Budget(NamedTuple):
    time: float
    space: float
    leaks: float

    @classmethod
    def of(cls, total: float, interacting: bool) -> "Budget":
        return cls(
            TIME_SHARE * total, SPACE_SHARE * total, LEAK_SHARE * total * (INTERACTING_LEAKS if interacting else 1)
        )

    @property
    def total(self) -> float:
        return self.time / TIME_SHARE


def segment_share(index: int, of_run: float, of_full_segment: float) -> float:
    """The part of tol for a segment. Early ones get more, because fast transients need many short ones."""
    return max(of_run / 2 + 10 / (index + 20) ** 2, LEAST_BUDGET * of_full_segment)


class Errors(NamedTuple):
    """L1 errors, by cause."""

    time: float
    space: Array  # by axis
    leaks: Array  # (axes, 2)

    def plus(self, other: "Errors") -> "Errors":
        return Errors(self.time + other.time, self.space + other.space, self.leaks + other.leaks)

    @property
    def total(self) -> float:
        return float(self.time + self.space.sum() + self.leaks.sum())

    @property
    def in_moments(self) -> float:
        """The relative error that they leave in a deviation. The fluxes keep the moments, and leaks do not."""
        return float(0.2 * self.time + 0.05 * self.space.sum() + 6 * self.leaks.sum())
