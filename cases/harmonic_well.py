"""Is the tolerance kept? The harmonic well against its exact solution."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

model, start = ps.Langevin("x^2/2"), ps.Gaussian(2, 0.25, velocity_cov=0.5)
times = np.linspace(0.5, 6, 12)
exact = ps.exact(model, start, times)

figure, (path, errors) = plt.subplots(1, 2, figsize=(8.5, 3.3), layout="constrained")
worst = 0
for tol, colour in zip([1e-3, 1e-5, 1e-7], plt.colormaps["viridis"]([0, 0.45, 0.8]), strict=True):
    solution = ps.solve(model, start, times, tol=tol)
    true = [ps.distance(solution.at(t), exact.at(t)) for t in times]
    worst = max(worst, max(true) / tol)
    errors.semilogy(times, true, "o-", color=colour, markersize=3)
    errors.axhline(tol, color=colour, linestyle="--")
    errors.annotate(f"tol = {tol:.0e}", (times[-1], 1.3 * tol), color=colour, ha="right")
errors.set(xlabel="$t$", ylabel="true L1 error", ylim=(None, 1e-2))

path.plot(*ps.exact(model, start, np.linspace(0, 6, 100)).mean.T, color="grey", label="exact")
path.plot(*solution.mean.T, "o", label="solved")
path.set(xlabel="mean of $x$", ylabel="mean of $v$")
path.legend(frameon=False)

print(f"Over three tolerances and {len(times)} outputs, the true error is at most {worst:.2f}·tol.")
assert worst <= 3

Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/harmonic_well.png", dpi=150)
