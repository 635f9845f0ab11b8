"""The preconditioner L, and the drift x += M v that it gives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

from .arguments import Array, as_array, is_singular


class Preconditioner:
    """L as a function of the position's mean and covariance. It is `interacting` unless it is constant."""

    def __init__(self, source: Any) -> None:
        self.function: Callable[[Array, Array], Any] | None = source if callable(source) else None
        self.is_covariance = isinstance(source, str)
        self.interacting = self.is_covariance or callable(source)
        if self.is_covariance and source != "covariance":
            raise ValueError(
                f"unknown preconditioner {source!r}: give None, a number, a matrix, 'covariance' or a function "
                "of (mean, cov)"
            )
        self.constant = as_array(1 if source is None or self.interacting else source, "preconditioner")
        shape = self.constant.shape
        if shape and (len(shape) != 2 or shape[0] != shape[1]):
            raise ValueError(f"preconditioner has shape {shape}: give a number or a square matrix (see np.diag)")
        self.dim = shape[0] if shape else None
        matrix = np.atleast_2d(self.constant)
        if is_singular(matrix @ matrix.T):
            raise ValueError("preconditioner is singular, so some direction would never move: give an invertible L")

    def __str__(self) -> str:
        if self.is_covariance:
            return "L = Cov[X]^(1/2)"
        if self.function:
            return f"L = {getattr(self.function, '__name__', 'function')}(mean, cov)"
        square = self.constant @ self.constant.T if self.dim else self.constant**2
        return f"L = {_text(self.constant)}, LLᵀ = {_text(square)}"

    def __call__(self, mean: Array, cov: Array) -> Array:
        dim = len(mean)
        if self.is_covariance:
            return symmetric_root(np.ascontiguousarray(cov))
        matrix = self.constant
        if self.function:
            matrix = as_array(self.function(mean.copy(), cov.copy()), "what the preconditioner function returns")
        if matrix.ndim == 0 or matrix.size == dim == 1:
            scaled = np.zeros((dim, dim))
            scaled.flat[:: dim + 1] = matrix.item()
            return scaled
        if matrix.shape != (dim, dim):
            raise ValueError(f"preconditioner gives shape {matrix.shape}, but the position has dimension {dim}")
        return matrix

    def drift(self, mean: Array, cov: Array, dt: float, substeps: int = 1) -> tuple[Array, Array]:
        """M such that free flight over `dt` is x += M v, and L at its end. The moments are those of (x, v)."""
        if self.is_covariance:
            return covariance_drift(mean, cov, dt, substeps)
        if self.function:
            return _integrate_drift(self, mean, cov, dt, substeps)
        matrix = self.constant if self.dim else self.constant * np.eye(len(mean) // 2)
        return dt * matrix, matrix


def _text(matrix: Array) -> str:
    return np.array2string(matrix, formatter={"float": "{:.4g}".format}, separator=", ").replace("\n", "")


@njit(cache=True)
def symmetric_root(cov: Array) -> Array:
    d = len(cov)
    if d == 1:
        return np.full((1, 1), np.sqrt(max(cov[0, 0], 0.0)))
    values, vectors = np.linalg.eigh(cov)
    root = np.zeros((d, d))
    for k in range(d):
        size = np.sqrt(max(values[k], 0.0))
        for i in range(d):
            for j in range(d):
                root[i, j] += vectors[i, k] * size * vectors[j, k]
    return root


@njit(cache=True)
def _flown(mean: Array, cov: Array, M: Array) -> tuple[Array, Array]:
    """The mean and covariance of x + M v."""
    d = len(M)
    new_mean, new_cov = mean[:d].copy(), cov[:d, :d].copy()
    for i in range(d):
        for k in range(d):
            new_mean[i] += M[i, k] * mean[d + k]
            for j in range(d):
                new_cov[i, j] += M[i, k] * cov[d + k, j] + M[j, k] * cov[i, d + k]
                for m in range(d):
                    new_cov[i, j] += M[i, k] * cov[d + k, d + m] * M[j, m]
    return new_mean, new_cov


@register_jitable(inline="always")
def _integrate_drift(
    rate: Callable[[Array, Array], Array], mean: Array, cov: Array, dt: float, substeps: int
) -> tuple[Array, Array]:
    """Classical Runge–Kutta steps of M' = L(law of x + M v) from M = 0. It runs compiled or as Python."""
    d, h = len(mean) // 2, dt / substeps
    slope, M = np.zeros((d, d)), np.zeros((d, d))
    for _ in range(substeps):
        before = M.copy()
        for reach, weight in ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):
            moved_mean, moved_cov = _flown(mean, cov, before + reach * h * slope)
            slope = rate(moved_mean, moved_cov)
            M += weight * h * slope
    moved_mean, moved_cov = _flown(mean, cov, M)
    return M, rate(moved_mean, moved_cov)


@register_jitable
def root_of_cov(mean: Array, cov: Array) -> Array:
    return symmetric_root(cov)


@njit(cache=True)
def covariance_drift(mean: Array, cov: Array, dt: float, substeps: int = 1) -> tuple[Array, Array]:
    return _integrate_drift(root_of_cov, mean, cov, dt, substeps)
