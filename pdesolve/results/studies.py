"""What a study returns: a few columns of numbers, and the rates that are read from them."""

import math
import os
import textwrap
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from ..models.arguments import Array
from .rates import CONFIDENCE, PowerLaw, fit_power_law

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

PARTICLE_ORDER = 2  # weak, of the particles' step


class Study:
    """Only what was measured is held. `COLUMNS` gives each column's dimension, and `FACTS` each fact's type."""

    kind: ClassVar[str]
    COLUMNS: ClassVar[dict[str, str]]
    FACTS: ClassVar[dict[str, type]]
    DERIVED: ClassVar[tuple[str, ...]]

    def __init__(self, **values: Any) -> None:
        self.__dict__.update({name: np.array(values[name]) for name in self.COLUMNS})
        self.__dict__.update({name: kind(values[name]) for name, kind in self.FACTS.items()})

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values, fit for JSON. A number that is not finite is None."""
        names = ["kind", *self.FACTS, *self.COLUMNS, *self.DERIVED]
        return {name: _plain(np.asarray(getattr(self, name)).tolist()) for name in names}

    def to_xarray(self) -> "xarray.Dataset":
        import xarray

        facts = {name: getattr(self, name) for name in ("kind", *self.FACTS)}
        return xarray.Dataset(
            {name: (dimension, getattr(self, name)) for name, dimension in self.COLUMNS.items()},
            attrs={name: int(fact) if isinstance(fact, bool) else fact for name, fact in facts.items()},
        )

    @staticmethod
    def from_xarray(dataset: "xarray.Dataset") -> "Study":
        study = {"convergence": Convergence, "particle_limit": ParticleLimit}[dataset.attrs["kind"]]
        return study(**{**dataset.attrs, **{str(name): dataset[name].values for name in dataset.variables}})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder that `load` opens."""
        from .storage import save_study

        save_study(self, path)


class Convergence(Study):
    """The `errors`, `cells` and `seconds` of one run for each of `levels`.

    A level is the cells on an axis, the time step or the tolerance, as `refine` says. `spacings` are what the error
    is a power of: the cells' width, the step or the tolerance. `at_floor` marks the errors that no longer measure it.
    """

    kind = "convergence"
    COLUMNS = dict.fromkeys(["levels", "spacings", "errors", "cells", "seconds", "at_floor"], "level")
    FACTS = {"model": str, "time": float, "refine": str, "method": str, "reference": str, "metric": str, "floor": float}
    DERIVED = ("orders", "order")

    levels: Array
    spacings: Array
    errors: Array
    cells: Array
    seconds: Array
    at_floor: NDArray[np.bool_]
    model: str
    time: float
    refine: str
    method: str
    reference: str
    metric: str
    floor: float

    @property
    def orders(self) -> Array:
        """Between each run and the next."""
        return np.diff(np.log(np.maximum(self.errors, 1e-17))) / np.diff(np.log(self.spacings))

    @property
    def order(self) -> float | None:
        """The last of `orders` that is clear of the floor."""
        clear = self.orders[~(self.at_floor[1:] | self.at_floor[:-1])]
        return float(clear[-1]) if len(clear) else None

    @property
    def level_name(self) -> str:
        return {"space": "cells per axis", "time": "time step", "tolerance": "tolerance"}[self.refine]

    def __repr__(self) -> str:
        orders = [f"{order:.2f}" for order in self.orders]
        columns = {
            self.level_name: [f"{level:.4g}" for level in self.levels],
            "cells": [f"{cells:,}" for cells in self.cells],
            f"{self.metric} error": [f"{error:.2e}" for error in self.errors],
            "order": ["", *(f"({o})" if low else o for o, low in zip(orders, self.at_floor[1:], strict=True))],
            "seconds": [f"{seconds:.3g}" for seconds in self.seconds],
            "": ["floor" * bool(low) for low in self.at_floor],
        }
        notes = [] if self.order is None else [f"The last order above the floor is {self.order:.2f}."]
        if self.at_floor.any():
            cause = "round-off" if self.floor < 1e-11 else "errors that this study does not refine"
            notes.append(f"The floor, about {self.floor:.0e}, is {cause}, so the orders in brackets say nothing.")
        title = f"Convergence in {self.refine} at t = {self.time:g}, against {self.reference}"
        return "\n".join([self.model, self.method, title, *_table(columns), *_filled(notes)])

    def plot(self) -> "Figure":
        """The error against the level, and against the seconds."""
        from .study_figures import convergence_figure

        return convergence_figure(self)


class ParticleLimit(Study):
    """How an ensemble's average of `observable` tends to the PDE's `limit`. Each `_noise` is a standard error.

    For each of `sizes`, `fluctuation` is the average's deviation between replicas, and `bias` its mean less the limit.
    `step_bias` is that of large ensembles at each of `steps`, and `dt` is the mean step that the sizes took.
    """

    kind = "particle_limit"
    COLUMNS = {
        **dict.fromkeys(["sizes", "replicas", "fluctuation", "fluctuation_noise", "bias", "bias_noise", "dt"], "size"),
        **dict.fromkeys(["steps", "step_bias", "step_noise"], "step"),
    }
    FACTS = {"model": str, "time": float, "observable": str, "correction": bool, "limit": float, "limit_error": float}
    DERIVED = (
        *(f"{name}_{part}" for name in ("fluctuation", "bias", "step") for part in ("rate", "interval")),
        *("bias_is_seen", "notes"),
    )

    sizes: Array
    replicas: Array
    fluctuation: Array
    fluctuation_noise: Array
    bias: Array
    bias_noise: Array
    dt: Array
    steps: Array
    step_bias: Array
    step_noise: Array
    model: str
    time: float
    observable: str
    correction: bool
    limit: float
    limit_error: float

    @cached_property
    def fits(self) -> dict[str, PowerLaw]:
        longest = self.steps.max(initial=0)
        tail, small = (1 - CONFIDENCE) / 2, 1 / self.sizes
        doubt = stdtrit(self.replicas - 1, tail) / ndtri(tail)  # few replicas give an uncertain noise
        return {
            "fluctuation": fit_power_law(self.sizes, self.fluctuation, doubt * self.fluctuation_noise, -0.5, small),
            "bias": fit_power_law(self.sizes, self.bias, doubt * self.bias_noise, -1, small, self.limit_error),
            "step": fit_power_law(
                self.steps, self.step_bias, self.step_noise, PARTICLE_ORDER, self.steps / longest / 4, self.limit_error
            ),
        }

    fluctuation_rate = property(lambda self: self.fits["fluctuation"].rate)
    fluctuation_interval = property(lambda self: self.fits["fluctuation"].interval)
    bias_rate = property(lambda self: self.fits["bias"].rate, doc="NaN unless `bias_is_seen`.")
    bias_interval = property(lambda self: self.fits["bias"].interval)
    bias_is_seen = property(lambda self: self.fits["bias"].is_seen)
    step_rate = property(lambda self: self.fits["step"].rate)
    step_interval = property(lambda self: self.fits["step"].interval)

    @property
    def notes(self) -> list[str]:
        """What the reader should know before trusting the rates."""
        bias, step, notes = self.fits["bias"], self.fits["step"], []
        if not self.fluctuation.all():
            return ["The observable is the same in every replica, so it shows no rate: choose another."]
        if not bias.is_seen:
            cause = " The correction removes it at equilibrium." * self.correction
            notes.append(
                f"The replicas are too few to see the bias: its size is below {bias.bound:.2g}/N, and may be zero."
                f"{cause} Four times the replicas would halve the noise."
            )
        elif bias.interval[1] - bias.interval[0] > 1:
            notes.append("The replicas are too few to see the bias beyond the smallest sizes, so its rate is loose.")
        if step.is_seen and (expected := np.abs(step.amplitude * self.dt**PARTICLE_ORDER) / self.bias_noise).max() > 2:
            notes.append(
                f"The step's own bias is about {expected.max():.0f} standard errors, and is part of the bias against "
                "N: give a shorter dt, or leave dt out."
            )
        if self.limit_error > self.bias_noise.min():
            notes.append(f"The limit is known only to {self.limit_error:.1e}, which exceeds the noise.")
        return notes

    def __repr__(self) -> str:
        def measured(values: Array, noises: Array) -> list[str]:
            return [f"{value:.3e} ± {noise:.1e}" for value, noise in zip(values, noises, strict=True)]

        by_size = {
            "N": [f"{size:,}" for size in self.sizes],
            "replicas": [f"{count:,}" for count in self.replicas],
            "fluctuation": measured(self.fluctuation, self.fluctuation_noise),
            "bias": measured(self.bias, self.bias_noise),
        }
        by_step = {"step": [f"{step:.3g}" for step in self.steps], "bias": measured(self.step_bias, self.step_noise)}
        names = {"fluctuation": "fluctuation against N", "bias": "bias against N", "step": "bias against the step"}
        rates = {
            "rate of the": list(names.values()),
            f"fitted, with its {CONFIDENCE:.0%} interval": [str(self.fits[name]) for name in names],
            "in theory": [f"{self.fits[name].theory:g}" for name in names],
        }
        title = f"The mean of {self.observable} at t = {self.time:g}, whose limit is {self.limit:.6g}"
        title += ", with the finite-ensemble correction" * self.correction
        tables = [line for columns in (by_size, by_step, rates) for line in _table(columns)]
        return "\n".join([self.model, title, *tables, *_filled(self.notes)])

    def plot(self) -> "Figure":
        """The fluctuation and the bias against N, and the bias against the step."""
        from .study_figures import particle_limit_figure

        return particle_limit_figure(self)


def _table(columns: Mapping[str, Sequence[str]]) -> list[str]:
    padded = [[cell.rjust(max(map(len, [name, *cells]))) for cell in (name, *cells)] for name, cells in columns.items()]
    return ["  " + "   ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _filled(notes: Sequence[str]) -> list[str]:
    return [textwrap.fill(note, 100) for note in notes]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
