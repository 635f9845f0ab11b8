"""What the solvers return, and its figures."""
