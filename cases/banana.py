"""Does the ensemble follow its limit on a curved target, in four-dimensional phase space?"""

from pathlib import Path

import pdesolve as ps

model = ps.Langevin("x^2/2 + 2*(y - x^2/4)^2", preconditioner="covariance")
start, times = ps.Gaussian([1, 1], 0.25), [1, 2, 3]

solution = ps.solve(model, start, times, tol=1e-3)
report = ps.compare(solution, ps.simulate(model, start, times, n=50_000, seed=0))

print(solution, report, sep="\n\n")
assert report.consistent

Path("figures").mkdir(exist_ok=True)
report.plot().savefig("figures/banana.png")
