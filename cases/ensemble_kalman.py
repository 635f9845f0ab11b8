"""Does the ensemble Kalman sampler follow its mean-field limit down to the posterior of an inverse problem?

The problem is the elliptic one of Garbuno-Inigo, Hoffmann, Li and Stuart (2020): p(s) = y s + exp(−x) (s − s²)/2 is
observed at s = 0.25 and 0.75 as 27.5 and 79.7, with noise 0.1 and the prior N(0, 100 I).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

misfit = "(y/4 + 3*exp(-x)/32 - 27.5)^2 + (3*y/4 + 3*exp(-x)/32 - 79.7)^2"
model = ps.Overdamped(f"({misfit})/0.02 + (x^2 + y^2)/200", preconditioner="covariance")
start, times = ps.Gaussian([-2.9, 103], [0.01, 0.25]), np.array([0.01, 0.1, 0.3, 1, 2, 3, 4])

solution = ps.solve(model, start, times, tol=1e-3)
particles = ps.simulate(model, start, times, n=10_000, seed=0)
report, posterior = ps.compare(solution, particles), ps.equilibrium(model)
left = ps.distance(solution.at(times[-1]), posterior)

print(solution, report, sep="\n\n")
print(f"\nThe ensemble agrees with the PDE, which ends {left:.3f} from the posterior in L1.")
assert report.consistent and left < 0.05

figure, panels = plt.subplots(1, 4, figsize=(12, 3.3), layout="constrained")
x, y = np.meshgrid(np.linspace(-3.3, -2.2, 150), np.linspace(101.5, 105.5, 150))
for panel, time in zip(panels, [0.01, 0.3, 4], strict=False):
    panel.plot(*particles.at(time).position[:1500].T, ".", color="0.6", markersize=1.5, zorder=1, label="ensemble")
    for law, colour, style, name in [(solution.at(time), "C0", "-", "PDE"), (posterior, "C3", ":", "posterior")]:
        density = law.pdf(np.stack([x, y], axis=-1))
        panel.contour(x, y, density / density.max(), np.exp([-4.5, -2, -0.5]), colors=colour, linestyles=style)
        panel.plot([], [], style, color=colour, label=name)
    panel.set(xlabel="$x$", ylabel="$y$", title=f"$t$ = {time:g}", xlim=(-3.3, -2.2), ylim=(101.5, 105.5))
panels[2].legend(frameon=False, fontsize="small", loc="upper left", markerscale=4)
panels[3].semilogy(times, solution.relative_entropy, "o-", markersize=3, label="PDE")
panels[3].semilogy(times[3:], 3 * solution.relative_entropy[-1] * np.exp(8 - 2 * times[3:]), "k:", label="$e^{-2t}$")
panels[3].set(xlabel="$t$", ylabel="relative entropy")
panels[3].legend(frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/ensemble_kalman.png", dpi=150)
