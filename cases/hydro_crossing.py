"""What happens when trajectories cross? The particles' sheet in phase space folds, and the fluid forms a δ-shock."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

model = ps.Hydrodynamic(ps.Langevin("(x^2 - 1)^2", friction=0.5))
start, times = ps.Density("cos(pi*x/2.4)^4", (-1.2, 1.2)), [0.4, 1.3, 2.2]

solution = ps.solve(model, start, times, tol=1e-3)
particles = ps.simulate(model, start, times, n=40_000, seed=0)
distances = ps.compare(solution, particles).w1

print(solution)
print("W1 to Langevin particles:", ", ".join(f"{w:.1e} at t = {t}" for w, t in zip(distances, times, strict=True)))
assert times[0] < solution.crossing_time < times[1]
assert distances[0] < 0.01 and distances[-1] > 0.05

figure, panels = plt.subplots(2, 3, figsize=(11, 5.6), sharex=True, sharey="row", layout="constrained")
edges = np.linspace(-1.6, 1.6, 161)
for time, (upper, lower) in zip(times, panels.T, strict=True):
    cloud, fluid = particles.at(time), solution.at(time)
    masses, momenta = fluid.bin_masses([edges]), fluid.bin_momenta([edges])[0]
    upper.plot(cloud.position[:, 0], cloud.velocity[:, 0], ".", color="0.65", markersize=2, label="particles")
    upper.plot(edges[1:] - 0.01, momenta / np.where(masses > 1e-5, masses, np.nan), label="fluid velocity $u$")
    upper.set_title(f"t = {time}, {'before' if time < solution.crossing_time else 'after'} the crossing")
    lower.hist(cloud.position[:, 0], edges, density=True, color="0.8", label="particles")
    lower.stairs(masses / np.diff(edges), edges, label="fluid")
    lower.set(xlabel="$x$", yscale="log", ylim=(1e-2, 30))
panels[0, 0].set_ylabel("$v$")
panels[1, 0].set_ylabel("density")
for panel in panels[:, 0]:
    panel.legend(frameon=False, fontsize="small")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/hydro_crossing.png", dpi=150)
