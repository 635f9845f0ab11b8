"""How fast does the kinetic solution approach the isokinetic fluid as the temperature θ goes to 0?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

potential, start, time = "log(cosh(2*x))/2", ps.Gaussian(0.5, 0.25), 0.8
temperatures = np.array([0.3, 0.1, 0.03, 0.01])

solution = ps.solve(ps.Hydrodynamic(ps.Langevin(potential)), start, time)
assert solution.crossing_time is None
fluid = solution.at(time)
kinetic = [ps.solve(ps.Langevin(potential, temperature=θ), start, time).at(time) for θ in temperatures]
distances = np.array([ps.distance(state, fluid, "w1") for state in kinetic])

rates = np.diff(np.log(distances)) / np.diff(np.log(temperatures))
print(f"Before any crossing, W1 between the densities falls as θ^{rates[-1]:.2f} (pairwise: {rates.round(2)})")
assert 0.9 < rates[-1] < 1.1

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
x = np.linspace(-1.2, 2.2, 400)
for state, θ, colour in zip(kinetic, temperatures, plt.cm.viridis(np.linspace(0.85, 0.1, 4)), strict=True):
    left.plot(x, state.marginal("x").pdf(x), color=colour, label=f"kinetic, θ = {θ:g}")
left.plot(x, fluid.pdf(x), "k--", label="isokinetic")
left.set(xlabel="$x$", ylabel=f"density at $t = {time}$")
right.loglog(temperatures, distances, "o-", label="measured")
right.loglog(temperatures, distances[-1] * temperatures / temperatures[-1], "k:", label="slope 1")
right.set(xlabel="temperature θ", ylabel="W1 to the isokinetic density")
for panel in (left, right):
    panel.legend(frameon=False, fontsize="small")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/hydro_cold_limit.png", dpi=150)
