"""The generator of a dynamics, applied to a formula."""

from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from . import formulas
from .arguments import Array
from .fields import Field
from .potential import gradient_expressions

if TYPE_CHECKING:
    from .dynamics import Dynamics

# SymPy's own names for the piecewise functions of a formula.
_STANDARD = {
    formulas.signum: sympy.sign,
    formulas.absolute: sympy.Abs,
    formulas.larger: sympy.Max,
    formulas.below: lambda a, b: sympy.Piecewise((1, a < b), (0, True)),
    formulas.choose: lambda test, a, b: sympy.Piecewise((b, sympy.Eq(test, 0)), (a, True)),
}


def apply_generator(model: "Dynamics", formula: str, at: Any) -> Any:
    if model.equation not in ("kinetic", "overdamped"):
        raise TypeError(f"a {model.equation} model has no generator: that of its particles is model.microscopic's")
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a text such as 'x^2 + v^2', to be differentiated, but is {formula!r}")
    if model.potential.field.expression is None:
        raise ValueError(f"generator needs the potential as a formula, but it is the function {model.potential}")
    field = Field(formula, "formula", model.potential.field.parameters)
    d, L = _preconditioner(model, max([model.least_dim, *(int(axis[1:]) for axis in field.named_axes)]), at)
    field.axes_used(model.axes(d))
    f, symbols = field.expression, [formulas.symbol(axis) for axis in model.axes(d)]
    x, v, theta = symbols[:d], symbols[d:], _number(model.temperature)
    force = -L.T * sympy.Matrix(gradient_expressions(model.potential.field.expression, d))
    slope = L.T * sympy.Matrix([f.diff(s) for s in x])
    if v:
        gamma = _number(getattr(model, "friction"))  # noqa: B009
        terms = [
            v[i] * slope[i] + (force[i] - gamma * v[i]) * f.diff(v[i]) + gamma * theta * f.diff(v[i]).diff(v[i])
            for i in range(d)
        ]
    else:
        terms = [force.dot(slope), theta * (slope.jacobian(x) * L).trace()]
    result = sympy.Add(*terms)
    for function, standard in _STANDARD.items():
        result = result.replace(function, standard)
    return result


def _number(value: float) -> Any:
    return sympy.Integer(int(value)) if value == int(value) else sympy.Float(value)


def _preconditioner(model: "Dynamics", dim: int, at: Any) -> tuple[int, Any]:
    """The dimension, and L as a SymPy matrix."""
    mean: Array = np.zeros(dim)
    cov: Array = np.eye(dim)
    if at is not None:
        if not all(hasattr(at, name) for name in ("dim", "axes", "mean", "cov", "time")):
            raise TypeError(f"at must be a snapshot, such as solution.at(1) or equilibrium(model), but is {at!r}")
        dim, mean, cov = at.dim, at.mean[: at.dim], at.cov[: at.dim, : at.dim]
    elif model.preconditioner.interacting:
        raise ValueError(
            f"the preconditioner {model.preconditioner} depends on the law: give the snapshot that fixes it, as in "
            "at=solution.at(1) or at=equilibrium(model)"
        )
    model.check_dim(dim, "the formula" if at is None else "at")
    return dim, sympy.Matrix([[_number(entry) for entry in row] for row in model.preconditioner(mean, cov).tolist()])
