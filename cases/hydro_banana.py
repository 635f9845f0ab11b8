"""How does a cold ensemble flow onto a curved target, and for how long is it a fluid?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

potential = ps.Potential("x^2/2 + 2*(y - x^2/4)^2")
model = ps.Hydrodynamic(ps.Langevin(potential, preconditioner="covariance"))
start, times = ps.Gaussian([1, 1], 0.25), [0.5, 1, 3]

solution = ps.solve(model, start, times)
particles = ps.simulate(model, start, times[:2], n=20_000, seed=0)
report = ps.compare(solution, particles)

print(solution, report, sep="\n\n")
assert report.consistent and times[1] < solution.crossing_time < times[2]

figure, panels = plt.subplots(1, 3, figsize=(12, 3.9), sharey=True, layout="constrained")
mesh = np.stack(np.meshgrid(np.linspace(-0.6, 2.6, 161), np.linspace(-0.5, 2.5, 161)), axis=-1)
x, y = np.moveaxis(mesh, -1, 0)
for time, L, panel in zip(times, solution.preconditioner, panels, strict=True):
    density, arrows = solution.at(time).pdf(mesh), mesh[::10, ::10]
    figure.colorbar(panel.pcolormesh(x, y, density, cmap="viridis"), label="density")
    panel.contour(x, y, potential(x, y), [0.25, 1, 3, 6], colors="0.6", linewidths=0.6)
    held = arrows[density[::10, ::10] > 0.01 * density.max()]
    panel.quiver(*held.T, *(L @ solution.at(time).velocity_at(held).T), color="white", angles="xy", scale=7)
    panel.set(xlabel="$x_1$", title=f"t = {time}" + ", past the crossing" * (time > solution.crossing_time))
panels[0].set_ylabel("$x_2$")
figure.suptitle("The density, its velocity $Lu$, and level lines of the potential")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/hydro_banana.png", dpi=150)
