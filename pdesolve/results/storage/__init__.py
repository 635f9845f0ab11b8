"""Results in folders of NetCDF files. docs/storage.md gives the format, which later releases must go on reading."""

from .saving import load, save_particles, save_solution, save_study

__all__ = ["load", "save_particles", "save_solution", "save_study"]
