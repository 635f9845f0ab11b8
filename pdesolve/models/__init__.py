"""What is solved, with no word of grids."""
