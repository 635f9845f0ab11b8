"""The kinetic equation under the driver: its grid, its steps and its limits."""
