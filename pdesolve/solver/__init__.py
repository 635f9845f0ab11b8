"""Error control, and the grid that follows the solution."""
