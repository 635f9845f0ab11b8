"""Grids, and functions that are known by their values at cell centres."""
