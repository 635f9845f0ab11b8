"""What is solved, with no word of grids."""

from .. import compiling as compiling  # every room that has kernels imports this one
