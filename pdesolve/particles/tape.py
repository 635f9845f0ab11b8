"""A formula's gradient as a list of operations on rows of numbers, which one compiled loop runs on each block.

So the force is found while the block is in cache, on any thread, and a new potential compiles nothing.
"""

from collections import Counter
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy import uint64
from numpy.typing import NDArray

from ..models.arguments import Array
from ..models.potential import Potential, gradient_expressions
from . import elementary

CONSTANT, COPY, ADD, MULTIPLY, INVERSE, ROOT, POWER, EXP, LOG, SIN, COS, TANH, SIGN, ABS, BELOW, LARGER = range(16)
FUNCTIONS = {
    **{"exp": EXP, "log": LOG, "sin": SIN, "cos": COS, "tanh": TANH},
    **{"signum": SIGN, "absolute": ABS, "below": BELOW, "larger": LARGER},
}

Code = NDArray[np.int64]
Line = tuple[int, int, int, float, float, float]  # (operation, a, b, r, p, q), where a and b number values


class Tape(NamedTuple):
    """Line k is `row[target] = p · operation(row[a], row[b]; r) + q`. Rows 0…d−1 are x, and the next d receive ∇U."""

    code: Code  # (operation, target, a, b)
    numbers: Array  # (r, p, q)
    rows: int


def empty_tape(dim: int) -> Tape:
    return Tape(np.empty((0, 4), np.int64), np.empty((0, 3)), 2 * dim)


def gradient_tape(potential: Potential, dim: int) -> Tape | None:
    """The tape of ∇U, or None if only NumPy can evaluate it."""
    if potential.field.expression is None or potential.given_gradient is not None:
        return None
    try:
        return _record(gradient_expressions(potential.field.expression, dim))
    except NotImplementedError:
        return None


@lru_cache(maxsize=256)
def _record(components: tuple[Any, ...]) -> Tape:
    d = len(components)
    lines: dict[Line, int] = {}  # each distinct line, and the value that it makes

    def emit(operation: int, a: int = 0, b: int = 0, r: Any = 0, p: Any = 1, q: Any = 0) -> int:
        return lines.setdefault((operation, a, b, float(r), float(p), float(q)), d + len(lines))

    def power(base: int, exponent: float) -> int:
        if exponent < 0:
            return emit(INVERSE, power(base, -exponent))
        if exponent in (0.5, 1):
            return base if exponent == 1 else emit(ROOT, base)
        if exponent % 0.5:
            return emit(POWER, base, r=exponent)
        part = exponent % 1 or exponent // 2
        return emit(MULTIPLY, power(base, part), power(base, exponent - part))

    def affine(node: Any) -> tuple[int, Any, Any]:
        """(value, p, q) such that the node is p · value + q."""
        shift, rest = node.as_coeff_Add()
        factor, rest = rest.as_coeff_Mul()
        if rest.is_Add:
            terms = [affine(term) for term in rest.args if not term.is_Number]
            total, p, _ = terms[0]
            for term, q, _ in terms[1:]:
                total = emit(ADD, total, term, q / p)
            return total, factor * p, shift + factor * rest.as_coeff_Add()[0]
        if not rest.free_symbols:
            return emit(CONSTANT, r=node), 1, 0
        if rest.is_Symbol:
            return int(rest.name[1:]) - 1, factor, shift
        if rest.is_Mul:
            return reduce(lambda a, b: emit(MULTIPLY, a, b), map(value, rest.args)), factor, shift
        if rest.is_Pow and rest.exp.is_Number:
            return power(value(rest.base), float(rest.exp)), factor, shift
        if type(rest).__name__ in FUNCTIONS:
            return emit(FUNCTIONS[type(rest).__name__], *map(value, rest.args)), factor, shift
        raise NotImplementedError

    @cache
    def value(node: Any) -> int:
        inner, p, q = affine(node)
        return inner if (p, q) == (1, 0) else emit(COPY, inner, p=p, q=q)

    results = [affine(component) for component in components]
    program = [*lines, *((COPY, inner, 0, 0.0, float(p), float(q)) for inner, p, q in results)]
    return _assign_rows(_absorb_copies(dict(enumerate(program, d))), d)


def _absorb_copies(program: dict[int, Line]) -> dict[int, Line]:
    """A line whose value is only scaled and shifted does that itself, which saves a pass. Keys are the values made."""
    uses = Counter(operand for line in program.values() for operand in line[1:3])
    for made, (operation, a, _, _, p, q) in list(program.items()):
        if operation == COPY and a in program and uses[a] == 1:
            line = program.pop(a)
            program[made] = (*line[:4], p * line[4], p * line[5] + q)
    return program


def _assign_rows(program: dict[int, Line], d: int) -> Tape:
    """Give each value a row that is free, so that few are in use. The last d lines write the gradient."""
    last_use = {operand: k for k, line in enumerate(program.values()) for operand in line[1:3]}
    row, rows, code = {i: i for i in range(d)}, 2 * d, []
    free: list[int] = []
    for k, (made, (operation, a, b, *_)) in enumerate(program.items()):
        if k >= len(program) - d:
            free = [k - len(program) + 2 * d]
        elif not free:
            free, rows = [rows], rows + 1
        row[made] = free.pop()
        code.append((operation, row[made], row[a], row[b]))
        free += [row[operand] for operand in sorted({a, b}) if operand >= d and last_use[operand] == k]
    return Tape(np.array(code, np.int64), np.array([line[3:] for line in program.values()]), rows)


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def run_tape(code: Code, numbers: Array, position: Array, d: int, at: int, n: int, work: Array) -> None:
    """On the `n` columns of `position` from `at` on. The tape's other rows are those of `work`."""
    size = uint64(n)
    for k in range(len(code)):
        operation, out, i, j = code[k, 0], work[code[k, 1]], code[k, 2], code[k, 3]
        a, b = position[i, at:] if i < d else work[i], position[j, at:] if j < d else work[j]
        r, p, q = numbers[k, 0], numbers[k, 1], numbers[k, 2]
        if operation == COPY:
            for c in range(size):
                out[c] = p * a[c] + q
        elif operation == ADD:
            for c in range(size):
                out[c] = p * (a[c] + r * b[c]) + q
        elif operation == MULTIPLY:
            for c in range(size):
                out[c] = p * (a[c] * b[c]) + q
        elif operation == INVERSE:
            for c in range(size):
                out[c] = p / a[c] + q
        elif operation == CONSTANT:
            for c in range(size):
                out[c] = p * r + q
        elif operation == ROOT:
            for c in range(size):
                out[c] = p * np.sqrt(a[c]) + q
        elif operation == SIGN:
            for c in range(size):
                out[c] = p * np.sign(a[c]) + q
        elif operation == ABS:
            for c in range(size):
                out[c] = p * abs(a[c]) + q
        elif operation == BELOW:
            for c in range(size):
                out[c] = (p if a[c] < b[c] else 0.0) + q
        elif operation == LARGER:
            for c in range(size):
                out[c] = p * np.maximum(a[c], b[c]) + q
        elif operation == EXP and _within(a, size, elementary.EXP_RANGE):
            for c in range(size):
                out[c] = p * elementary.exp(a[c]) + q
        elif operation == LOG and _within(a, size, elementary.LOG_RANGE):
            for c in range(size):
                out[c] = p * elementary.log(a[c]) + q
        elif operation == TANH and _within(a, size, (-np.inf, np.inf)):
            for c in range(size):
                out[c] = p * elementary.tanh(a[c]) + q
        elif operation in (SIN, COS) and _within(a, size, elementary.WAVE_RANGE):
            for c in range(size):
                out[c] = p * elementary.wave(a[c], 0.5 * (operation == COS)) + q
        else:
            for c in range(size):
                out[c] = p * _by_library(operation, a[c], r) + q


@njit(cache=True)
def _within(row: Array, size: uint64, bounds: tuple[float, float]) -> bool:
    """False for NaN too."""
    inside = 0
    for c in range(size):
        inside += (bounds[0] < row[c]) & (row[c] < bounds[1])
    return uint64(inside) == size


@njit(cache=True, error_model="numpy", inline="always")
def _by_library(operation: int, a: float, r: float) -> float:
    if operation == POWER:
        return a**r
    if operation == EXP:
        return np.exp(a)
    if operation == LOG:
        return np.log(a)
    if operation == SIN:
        return np.sin(a)
    return np.cos(a) if operation == COS else np.tanh(a)
