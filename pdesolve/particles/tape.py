"""A formula's gradient as a list of operations on rows of numbers, which one compiled loop runs on each block.

So the force is found while the block is in cache, on any thread, and a new potential compiles nothing.
"""

from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..models.arguments import Array
from ..models.potential import Potential, gradient_expressions

CONSTANT, AFFINE, ADD, MULTIPLY, INVERSE, ROOT, POWER, EXP, LOG, SIN, COS, TANH, SIGN, ABS, BELOW, LARGER = range(16)
FUNCTIONS = {
    **{"exp": EXP, "log": LOG, "sin": SIN, "cos": COS, "tanh": TANH},
    **{"signum": SIGN, "absolute": ABS, "below": BELOW, "larger": LARGER},
}

Code = NDArray[np.int64]


class Tape(NamedTuple):
    """Line k is `row[target] = operation(row[a], row[b]; p, q)`. Rows 0…d−1 hold x, and the next d receive ∇U."""

    code: Code  # (operation, target, a, b)
    numbers: Array  # (p, q)
    rows: int


def empty_tape(dim: int) -> Tape:
    return Tape(np.empty((0, 4), np.int64), np.empty((0, 2)), 2 * dim)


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
    lines: dict[tuple[int, int, int, float, float], int] = {}  # each distinct line, and the value that it makes

    def emit(operation: int, a: int = 0, b: int = 0, p: Any = 0, q: Any = 0) -> int:
        return lines.setdefault((operation, a, b, float(p), float(q)), d + len(lines))

    def power(base: int, exponent: float) -> int:
        if exponent < 0:
            return emit(INVERSE, power(base, -exponent))
        if exponent in (0.5, 1):
            return base if exponent == 1 else emit(ROOT, base)
        if exponent % 0.5:
            return emit(POWER, base, p=exponent)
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
                total, p = emit(ADD, total, term, p, q), 1
            return total, factor * p, shift + factor * rest.as_coeff_Add()[0]
        if not rest.free_symbols:
            return emit(CONSTANT, p=node), 1, 0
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
        return inner if (p, q) == (1, 0) else emit(AFFINE, inner, 0, p, q)

    results = [affine(component) for component in components]
    program = [*lines, *((AFFINE, inner, 0, float(p), float(q)) for inner, p, q in results)]
    return _assign_rows(program, d)


def _assign_rows(program: list[tuple[int, int, int, float, float]], d: int) -> Tape:
    """Give each value a row that is free, so that few are in use. The last d lines write the gradient."""
    last_use = {operand: k for k, line in enumerate(program) for operand in line[1:3]}
    row, rows, code = list(range(d)), 2 * d, []
    free: list[int] = []
    for k, (operation, a, b, _, _) in enumerate(program):
        if k >= len(program) - d:
            free = [k - len(program) + 2 * d]
        elif not free:
            free, rows = [rows], rows + 1
        row.append(free.pop())
        code.append((operation, row[-1], row[a], row[b]))
        free += [row[operand] for operand in sorted({a, b}) if operand >= d and last_use[operand] == k]
    return Tape(np.array(code, np.int64), np.array([line[3:] for line in program]), rows)


@njit(cache=True, error_model="numpy")
def run_tape(code: Code, numbers: Array, rows: Array) -> None:
    n = rows.shape[1]
    for k in range(len(code)):
        operation, out, a, b = code[k, 0], rows[code[k, 1]], rows[code[k, 2]], rows[code[k, 3]]
        p, q = numbers[k, 0], numbers[k, 1]
        if operation == AFFINE:
            for i in range(n):
                out[i] = p * a[i] + q
        elif operation == ADD:
            for i in range(n):
                out[i] = p * a[i] + q * b[i]
        elif operation == MULTIPLY:
            for i in range(n):
                out[i] = a[i] * b[i]
        elif operation == INVERSE:
            for i in range(n):
                out[i] = 1 / a[i]
        else:
            for i in range(n):
                out[i] = _function(operation, a[i], b[i], p)


@njit(cache=True, error_model="numpy", inline="always")
def _function(operation: int, a: float, b: float, p: float) -> float:
    if operation == CONSTANT:
        return p
    if operation == ROOT:
        return np.sqrt(a)
    if operation == POWER:
        return a**p
    if operation == EXP:
        return np.exp(a)
    if operation == LOG:
        return np.log(a)
    if operation == SIN:
        return np.sin(a)
    if operation == COS:
        return np.cos(a)
    if operation == TANH:
        return np.tanh(a)
    if operation == SIGN:
        return np.sign(a)
    if operation == ABS:
        return abs(a)
    if operation == BELOW:
        return 1.0 if a < b else 0.0
    return np.maximum(a, b)
