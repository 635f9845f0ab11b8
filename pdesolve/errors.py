"""What pdesolve raises when it cannot keep its promise."""

from typing import Any


class AccuracyError(RuntimeError):
    """The tolerance cannot be met. `solution` holds the outputs that were reached, or None."""

    solution: Any = None


class InfeasibleError(AccuracyError, ValueError):
    """The input is at fault, which may show only during the run: too large, or undefined where the mass goes."""


class BackEndError(ValueError, ImportError):
    """The back end that was asked for is not installed, or its device is not there."""


class StorageError(OSError, ValueError):
    """A stored run cannot be written or read, or its folder holds something else."""


class AccuracyWarning(UserWarning):
    """A discretisation that the user fixed loses mass or does not resolve the solution."""
