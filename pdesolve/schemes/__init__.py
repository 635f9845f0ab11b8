"""Advancing an array of centre values in time."""
