"""Does an ensemble of 100,000 interacting particles follow its mean-field limit across a barrier?"""

from pathlib import Path

import numpy as np

import pdesolve as ps

model = ps.Langevin("(x^2 - 1)^2", friction=1, preconditioner="covariance")
start = ps.Gaussian(-1, 0.09)
times = np.linspace(0.5, 5, 10)

solution = ps.solve(model, start, times)
particles = ps.simulate(model, start, times, n=100_000, seed=0)
report = ps.compare(solution, particles)

print(solution, report, sep="\n\n")
print(f"By t = 5 the mass {solution.at(5).probability(x=(0, np.inf)):.4f} has crossed the barrier.")
assert report.consistent

Path("figures").mkdir(exist_ok=True)
report.plot().savefig("figures/double_well.png")
print("The figure is in figures/double_well.png")
