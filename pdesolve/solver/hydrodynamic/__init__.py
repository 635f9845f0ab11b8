"""The hydrodynamic system under the driver: its grid, its limits, its crossing time and its exact solution."""
