"""What limiters need of the vectors in `simd`: division, and choices that are made lane by lane."""

import operator
from typing import Any

from numba.extending import intrinsic

from .simd import _define, _lanes

_define("fdiv", operator.truediv)


def _choice(*picks: int) -> Any:
    """Code for `a > b ? c : d`, where a, b, c and d are the arguments with these numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (arguments[pick] for pick in picks)
        return builder.select(builder.fcmp_ordered(">", a, b), c, d)

    return emit


@intrinsic
def where_above(typing: Any, value: Any, level: Any, above: Any, otherwise: Any) -> Any:
    return _lanes(_lanes, _lanes, _lanes, _lanes), _choice(0, 1, 2, 3)


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """The larger in each lane, and `b` where either is NaN."""
    return _lanes(_lanes, _lanes), _choice(0, 1, 0, 1)


@intrinsic
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane, and `b` where either is NaN."""
    return _lanes(_lanes, _lanes), _choice(1, 0, 0, 1)
