import pytest

from pdesolve.errors import AccuracyError
from pdesolve.solver.refinement import Refinement


def solve(levels):
    """An error that halves with `a`, and that `b` changes only at its third level."""
    if levels["a"] > 12:
        raise AccuracyError("too large")
    return 2.0 ** -levels["a"] + (levels["b"] < 3)


def close(answer, finer):
    return abs(answer - finer) < 0.01


def test_only_parts_that_matter_are_raised_and_a_leap_crosses_a_plateau():
    refinement = Refinement(solve, ["a", "b"])
    refinement.settle(lambda part, *answers: close(*answers))
    assert refinement.levels == {"a": 6, "b": 0}
    assert refinement.leaps_agree({"a": 10}, close)  # it is not affordable
    assert not refinement.leaps_agree({"b": 3}, close)
    assert refinement.answer == 2.0**-6


def test_the_part_that_ran_out_is_named():
    refinement = Refinement(solve, ["b", "a"])
    with pytest.raises(AccuracyError):
        refinement.settle(lambda part, answer, finer: answer == finer)
    assert refinement.stuck == "a"
