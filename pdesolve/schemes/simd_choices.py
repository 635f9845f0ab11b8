"""What limiters need of the vectors in `simd`: division, and choices that are made lane by lane."""

import operator
from typing import Any

from numba.extending import intrinsic

from .simd import _define, _lanes

_define("fdiv", operator.truediv)


def _choose(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])


@intrinsic
def where_above(typing: Any, value: Any, level: Any, above: Any, otherwise: Any) -> Any:
    return _lanes(_lanes, _lanes, _lanes, _lanes), _choose


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """The larger in each lane, and `b` where either is NaN."""
    return _lanes(_lanes, _lanes), lambda *call: _choose(*call[:3], [*call[3], *call[3]])


@intrinsic
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane, and `b` where either is NaN."""
    return _lanes(_lanes, _lanes), lambda *call: _choose(*call[:3], [*call[3][::-1], *call[3]])
