"""The particle systems and their integrators."""
