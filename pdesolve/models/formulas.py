"""Formulas: text to a SymPy expression through an allow-listed syntax tree, and on to a NumPy function.

The text is never executed. Only numbers, coordinates and the functions listed here reach SymPy.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy

from .axes import canonical

# Limits far above real use, which keep differentiation to seconds.
MAX_LENGTH = 10_000
MAX_OPERATIONS = 1_000
MAX_NESTING = 30
MAX_FACTORS = 50
MAX_EXPONENT = 1_000


def _piecewise(name: str, *partials: Callable[..., Any]) -> Any:
    """A real function with the given derivatives almost everywhere. SymPy's own assume complex arguments."""

    def fdiff(self: Any, argindex: int = 1) -> Any:
        return sympy.S(partials[argindex - 1](*self.args))

    return type(name, (sympy.Function,), {"fdiff": fdiff, "nargs": len(partials), "is_real": True})


def _flat(*arguments: Any) -> int:
    return 0


signum = _piecewise("signum", _flat)
absolute = _piecewise("absolute", signum)
below = _piecewise("below", _flat, _flat)
larger = _piecewise("larger", lambda a, b: 1 - below(a, b), below)
choose = _piecewise("choose", _flat, _flat, _flat)
choose._eval_derivative = lambda self, s: choose(self.args[0], self.args[1].diff(s), self.args[2].diff(s))

PIECEWISE = {
    "signum": np.sign,
    "absolute": np.abs,
    "below": lambda a, b: np.less(a, b) * 1.0,
    "larger": np.maximum,
    "choose": np.where,
}

_SMOOTH = "exp log sqrt sin cos tan sinh cosh tanh asin acos atan asinh erf erfc"
FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {  # name: (arguments, builder)
    **{name: (1, getattr(sympy, name)) for name in _SMOOTH.split()},
    "ln": (1, sympy.log),
    "log1p": (1, lambda a: sympy.log(1 + a)),
    "arctan": (1, sympy.atan),
    "atan2": (2, sympy.atan2),
    "abs": (1, absolute),
    "Abs": (1, absolute),
    "sign": (1, signum),
    "max": (2, larger),
    "min": (2, lambda a, b: -larger(-a, -b)),
    "where": (3, choose),
}
CONSTANTS = {"pi": math.pi, "e": math.e}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: below,
    ast.Gt: lambda a, b: below(b, a),
    ast.LtE: lambda a, b: 1 - below(b, a),
    ast.GtE: lambda a, b: 1 - below(a, b),
}
_SUMS: dict[type, Callable[[Any], Any]] = {ast.Add: operator.pos, ast.Sub: operator.neg}
_PRODUCTS: dict[type, Callable[[Any], Any]] = {ast.Mult: operator.pos, ast.Div: lambda a: 1 / a}


def symbol(axis: str) -> Any:
    return sympy.Symbol(axis, real=True)


def parse(text: str, parameters: Mapping[str, float]) -> Any:
    """The SymPy expression of `text`, in the real symbols x1, x2, …, v1, v2, …"""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the formula has {len(text)} characters, and the limit is {MAX_LENGTH}: give a function")
    try:
        tree = ast.parse(" ".join(text.replace("^", "**").replace("−", "-").split()), mode="eval")
    except (RecursionError, MemoryError):
        raise ValueError("the formula is too long or too deeply nested: give a function") from None
    except SyntaxError as error:
        raise ValueError(f"cannot read the formula {text[:80]!r} ({error.msg}): write it like 2*x^2 + cos(y)") from None
    if sum(isinstance(node, ast.BinOp | ast.Call | ast.cmpop) for node in ast.walk(tree)) > MAX_OPERATIONS:
        raise ValueError(f"the formula has more than {MAX_OPERATIONS} operations: give a function")
    return _build(tree.body, {**CONSTANTS, **parameters}, 0)


@lru_cache(maxsize=256)
def to_numpy(expression: Any, axes: Sequence[str]) -> Callable[..., Any]:
    """A function of one array per axis, from an expression or a tuple of them."""
    special = any(part.has(sympy.erf, sympy.erfc) for part in sympy.flatten([expression]))
    modules = [PIECEWISE, "scipy" if special else "numpy"]
    return sympy.lambdify([symbol(axis) for axis in axes], expression, modules, cse=True, docstring_limit=0)


def _number(value: float) -> Any:
    if not math.isfinite(value):
        raise ValueError("the formula holds a number that is not finite")
    return sympy.Integer(int(value)) if abs(value) < 1e9 and value == int(value) else sympy.Float(value, 17)


def _build(node: ast.expr, values: Mapping[str, float], depth: int) -> Any:
    if depth > MAX_NESTING:
        raise ValueError(f"the formula is nested more than {MAX_NESTING} deep: give a function")
    result = _translate(node, lambda child: _build(child, values, depth + 1), values)
    # Constants are folded to floats as they arise, so that towers of powers cannot grow without bound.
    coefficient = result if not result.free_symbols else result.as_coeff_Mul()[0]
    if coefficient.is_Rational and max(abs(coefficient.p), coefficient.q) < 1e9:
        return result
    try:
        value = _number(float(coefficient) if coefficient.is_Number else float(to_numpy(coefficient, ())()))
    except (ValueError, TypeError, OverflowError, KeyError):
        raise ValueError(f"{ast.unparse(node)[:80]} in the formula is not a finite real number") from None
    return value * result.as_coeff_Mul()[1] if result.free_symbols else value


def _translate(node: ast.expr, build: Callable[[ast.expr], Any], values: Mapping[str, float]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as value):
            return _number(float(str(+value)))
        case ast.Name(id=name):
            return _name(name, values)
        case ast.UnaryOp(op=ast.USub()):
            return -build(node.operand)
        case ast.UnaryOp(op=ast.UAdd()):
            return build(node.operand)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            return sympy.Add(*_chain(node, _SUMS, build))
        case ast.BinOp(op=ast.Mult() | ast.Div()):
            factors = _chain(node, _PRODUCTS, build)
            if len(factors) > MAX_FACTORS:
                raise ValueError(f"the formula has a product of more than {MAX_FACTORS} factors: give a function")
            if sympy.zoo in factors:
                raise ValueError("the formula divides by zero")
            return sympy.Mul(*factors)
        case ast.BinOp(op=ast.Pow()):
            exponent = build(node.right)
            if abs(exponent.as_coeff_Add()[0]) > MAX_EXPONENT:
                raise ValueError(f"the formula has an exponent above {MAX_EXPONENT}")
            return build(node.left) ** exponent
        case ast.Compare() if all(type(op) in _COMPARISONS for op in node.ops):
            sides = [build(side) for side in [node.left, *node.comparators]]
            return sympy.Mul(*(_COMPARISONS[type(op)](*sides[i : i + 2]) for i, op in enumerate(node.ops)))
        case ast.BoolOp(op=ast.And()):
            return sympy.Mul(*map(build, node.values))
        case ast.BoolOp(op=ast.Or()):
            return 1 - sympy.Mul(*(1 - build(value) for value in node.values))
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            if name not in FUNCTIONS:
                raise ValueError(f"unknown function {name!r} in the formula: use {', '.join(FUNCTIONS)}")
            count, builder = FUNCTIONS[name]
            if len(node.args) != count:
                raise ValueError(f"{name} takes {count} argument(s), but the formula gives it {len(node.args)}")
            return builder(*map(build, node.args))
    raise ValueError(
        f"{ast.unparse(node)[:80]!r} is not allowed in a formula: use numbers, coordinates, + - * / ^, < and >, "
        "and functions such as exp(x)"
    )


def _name(name: str, values: Mapping[str, float]) -> Any:
    if axis := canonical(name):
        return symbol(axis)
    if name in values:
        return _number(values[name])
    raise ValueError(
        f"unknown name {name!r} in the formula: the coordinates are x, y, z and v, or x1, x2, … and v1, v2, …, "
        f"and a constant is given as Potential(formula, parameters={{{name!r}: 1.0}})"
    )


def _chain(node: ast.expr, signs: Mapping[type, Callable[[Any], Any]], build: Callable[[ast.expr], Any]) -> list[Any]:
    """The operands of a − b + c or a / b * c, which the tree nests though the reader does not."""
    operands = []
    while isinstance(node, ast.BinOp) and type(node.op) in signs:
        operands.append(signs[type(node.op)](build(node.right)))
        node = node.left
    return [build(node), *operands]
