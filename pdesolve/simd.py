"""A Numba type for eight floats that move through the arithmetic units together.

LLVM maps it onto whatever vector registers the processor has. Spelling the vectors out keeps a stencil's sums in
registers while its width stays a run-time number, so one compilation serves every order and dimension.
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """array[at : at + LANES], counted in the flattened array."""
    return _lanes(array, types.intp), lambda *call: call[1].load(_address(*call), align=8)


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _lanes), emit


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))

    return _lanes(types.float64), emit


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum over the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = [builder.extract_element(arguments[0], _INDEX(lane)) for lane in range(LANES)]
        while len(terms) > 1:
            terms = [
                builder.fadd(a, b) for a, b in zip(terms[: len(terms) // 2], terms[len(terms) // 2 :], strict=True)
            ]
        return terms[0]

    return types.float64(_lanes), emit


@intrinsic
def exceeds(typing: Any, value: Any, level: Any) -> Any:
    """Whether any lane is larger in size than that of `level`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        size = builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{LANES}f64"), arguments[:1]
        )
        mask = builder.bitcast(builder.fcmp_ordered(">", size, arguments[1]), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_lanes, _lanes), emit


@intrinsic
def transpose(typing: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, step: Any) -> Any:
    """Read LANES rows from `source[at]` on, `stride` apart, and write their columns from `target[to]` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(first: int, row: int) -> Any:
            array, start, gap = arguments[first : first + 3]
            offset = builder.add(start, builder.mul(gap, gap.type(row)))
            return _address(context, builder, types.void(*signature.args[first:]), [array, offset])

        rows = [builder.load(address(0, row), align=8) for row in range(LANES)]
        for bit in (1, 2, 4):  # swap this bit of the row's number with that of the column's
            masks = [[(c & ~bit | side) + (LANES if c & bit else 0) for c in range(LANES)] for side in (0, bit)]
            picks = [ir.VectorType(_INDEX, LANES)(mask) for mask in masks]
            rows = [builder.shuffle_vector(rows[r & ~bit], rows[r | bit], picks[bool(r & bit)]) for r in range(LANES)]
        for row, value in enumerate(rows):
            builder.store(value, address(3, row), align=8)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _lanes(a, b), lambda _, builder, __, pair: getattr(builder, instruction)(*pair, flags=("contract",))

    def implementation(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        return (lambda a, b: apply(a, b)) if a == b == _lanes else None

    for symbol in operators:
        overload(symbol)(implementation)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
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


class _WordsType(types.Type):
    """LANES unsigned 64-bit integers, with + and ^, and shifts by a plain integer."""

    def __init__(self) -> None:
        super().__init__("Words")


_words, _WORDS = _WordsType(), ir.VectorType(ir.IntType(64), LANES)


@register_model(_WordsType)
class _WordsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, words: Any) -> None:
        super().__init__(manager, words, _WORDS)


@intrinsic
def as_words(typing: Any, value: Any) -> Any:
    """The same bits, as integers. `load` and `store` take any array of 64-bit items."""
    return _words(_lanes), lambda _, builder, __, values: builder.bitcast(values[0], _WORDS)


@intrinsic
def as_lanes(typing: Any, value: Any) -> Any:
    return _lanes(_words), lambda _, builder, __, values: builder.bitcast(values[0], _VECTOR)


def _define_on_words(instruction: str, symbol: Callable[..., Any]) -> None:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = arguments
        if b.type != _WORDS:
            b = builder.insert_element(_WORDS(None), b, _INDEX(0))
            b = builder.shuffle_vector(b, b, ir.VectorType(_INDEX, LANES)(None))
        return getattr(builder, instruction)(a, b)

    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _words(a, b if b == _words else types.int64), emit

    def implementation(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply(a, b)) if a == _words else None

    overload(symbol)(implementation)


_define_on_words("add", operator.add)
_define_on_words("xor", operator.xor)
_define_on_words("shl", operator.lshift)
_define_on_words("lshr", operator.rshift)
