"""How fast does the kinetic solution approach the isothermal fluid as the friction γ grows?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

start, frictions = ps.Gaussian(-1, 0.09), np.array([1, 2, 4, 8, 16])

pairs = []
for γ in frictions:  # the law relaxes in a time that grows with γ, so all are compared at the same t/γ
    langevin, time = ps.Langevin("(x^2 - 1)^2", friction=γ), 1.0 * γ
    models = langevin, ps.Hydrodynamic(langevin, closure="isothermal")
    pairs.append([ps.solve(model, start, time).at(time) for model in models])
distances = np.array([ps.distance(*pair, "w1") for pair in pairs])

rates = np.diff(np.log(distances)) / np.diff(np.log(frictions))
print(f"At t = γ, W1 between the densities falls as γ^{rates[-1]:.2f} (pairwise: {rates.round(2)})")
assert -2.3 < rates[-1] < -1.7

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
x = np.linspace(-2, 2, 400)
for i, colour in ((0, "tab:orange"), (3, "tab:blue")):
    left.plot(x, pairs[i][0].marginal("x").pdf(x), color=colour, label=f"kinetic, γ = {frictions[i]}")
    left.plot(x, pairs[i][1].pdf(x), "--", color=colour, label=f"isothermal, γ = {frictions[i]}")
left.set(xlabel="$x$", ylabel="density at $t = γ$")
right.loglog(frictions, distances, "o-", label="measured")
right.loglog(frictions, distances[-1] * (frictions[-1] / frictions) ** 2, "k:", label="slope −2")
right.set(xlabel="friction γ", ylabel="W1 between the densities")
for panel in (left, right):
    panel.legend(frameon=False, fontsize="small")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/hydro_friction.png", dpi=150)
