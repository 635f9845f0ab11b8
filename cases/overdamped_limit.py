"""As the friction γ grows, how fast does the kinetic solution at time γτ approach the overdamped one at τ?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

well, start, tau = "(x^2 - 1)^2", ps.Gaussian(-1, 0.09), 1.0
frictions = np.array([1, 2, 4, 8, 16])
limit = ps.solve(ps.Overdamped(well, preconditioner="covariance"), start, tau, tol=1e-6).at(tau)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
x, distances = np.linspace(-2, 2, 400), []
for friction, colour in zip(frictions, plt.cm.viridis(np.linspace(0.85, 0.1, len(frictions))), strict=True):
    model = ps.Langevin(well, friction=friction, preconditioner="covariance")
    position = ps.solve(model, start, friction * tau, tol=2e-5, keep="position").at(friction * tau)
    distances.append(ps.distance(position, limit))
    left.plot(x, position.pdf(x) - limit.pdf(x), color=colour, label=f"γ = {friction}")
    print(f"γ = {friction:2}: the position's L1 distance from the overdamped solution is {distances[-1]:.2e}")

rate = np.log2(distances[-1] / distances[-2])
print(f"The distance falls like γ^{rate:.2f}.")
assert abs(rate + 2) < 0.1

left.set(xlabel="$x$", ylabel="kinetic minus overdamped density")
left.legend(frameon=False, fontsize="small")
right.loglog(frictions, distances, "o-", label="measured")
right.loglog(frictions, 1.6 * distances[-1] * (frictions / frictions[-1]) ** -2.0, "k:", label="$γ^{-2}$")
right.set(xlabel="friction γ", ylabel="L1 distance")
right.set_xticks(frictions, map(str, frictions))
right.set_xticks([], minor=True)
right.legend(frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/overdamped_limit.png", dpi=150)
