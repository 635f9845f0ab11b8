"""Is the drag of the hydrodynamic system γ, or (d+1)γ? Cold particles decide."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

langevin = ps.Langevin("x^2/2", friction=1, preconditioner="covariance")
start, times, n = ps.Gaussian(1, 0.5), np.linspace(0.5, 4, 8), 20_000

particles = ps.simulate(ps.Hydrodynamic(langevin), start, times, n=n, seed=0)
drags = {"drag γ": 1, "drag (d+1)γ": 2}
solutions = {name: ps.solve(ps.Hydrodynamic(langevin, drag=drag), start, times) for name, drag in drags.items()}
reports = {name: ps.compare(solution, particles) for name, solution in solutions.items()}

for name, report in reports.items():
    verdict = "is" if report.consistent else "is not"
    print(f"{name} {verdict} the limit of cold particles: p = {report.p_value:.2g}, W1 up to {report.w1.max():.1e}")
assert reports["drag γ"].consistent and not reports["drag (d+1)γ"].consistent

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
x, noise = np.linspace(-0.8, 1.9, 300), 2 * np.sqrt(particles.cov[:, 0, 0] / n)
left.hist(particles.at(4).position[:, 0], 60, density=True, color="0.8", label="cold particles")
right.errorbar(times, particles.mean[:, 0], noise, fmt="ko", markersize=4, label="cold particles ± 2 standard errors")
for name, solution in solutions.items():
    left.plot(x, solution.at(4).pdf(x), label=name)
    right.plot(times, solution.mean[:, 0], label=name)
left.set(xlabel="$x$", ylabel="density at $t = 4$")
right.set(xlabel="$t$", ylabel="mean of $x$")
for panel in (left, right):
    panel.legend(frameon=False, fontsize="small")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/hydro_drag.png", dpi=150)
