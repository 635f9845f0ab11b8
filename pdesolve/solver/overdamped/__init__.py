"""The overdamped equation: steps that are watched one by one, on a grid that changes when one of them fails."""
