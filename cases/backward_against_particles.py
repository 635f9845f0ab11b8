"""Does one backward solve give the chance of ending in the right-hand well from every start, as particles do?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

model, times, N = ps.Langevin("(x^2 - 1)^2", friction=0.7, temperature=0.5), [1, 2, 4], 10_000
chance = ps.backward(model, "x > 0", ps.Gaussian(0, 0.16), times)

points = np.column_stack([np.linspace(-1.8, 1.8, 10), np.full(10, 0.5)])
runs = [
    ps.simulate(model, ps.Gaussian(x, 0, velocity=v, velocity_cov=0), times, N, seed=seed)
    for seed, (x, v) in enumerate(points)
]
counted = np.array([run.expect("x > 0") for run in runs]).T
solved = np.array([chance.at(t).evaluate(points) for t in times])
noise = np.sqrt((solved * (1 - solved) + 1 / N) / N)
scores = (counted - solved) / noise

print(chance)
typical, worst = np.sqrt(np.mean(scores**2)), np.abs(scores).max()
print(
    f"Over {scores.size} starts and times, particles differ by {typical:.2f} standard errors, and at most {worst:.1f}."
)
assert typical < 1.4 and worst < 4

figure, (plane, section, residuals) = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
x, v = np.linspace(-2, 2, 160), np.linspace(-3, 3, 160)
image = plane.pcolormesh(x, v, chance.at(2).evaluate(np.stack(np.meshgrid(x, v), axis=-1)), vmin=0, vmax=1)
plane.plot(*points.T, "w.")
plane.set(xlabel="$x$ at the start", ylabel="$v$ at the start", title="t = 2")
figure.colorbar(image, label="P(x > 0)")
residuals.axhspan(-2, 2, color="0.9")
for i, t in enumerate(times):
    section.plot(x, chance.at(t).evaluate(np.column_stack([x, 0.5 + 0 * x])), color=f"C{i}", label=f"t = {t}")
    section.errorbar(points[:, 0], counted[i], 2 * noise[i], fmt="o", markersize=4, color=f"C{i}")
    residuals.plot(points[:, 0], scores[i], "o")
section.set(xlabel="$x$ at the start, with $v$ = 0.5", ylabel="P(x > 0)", title="backward equation and particles")
section.legend(frameon=False, loc=(0.55, 0.05))
residuals.set(xlabel="$x$ at the start", ylabel="residual / standard error", ylim=(-4, 4))
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/backward_against_particles.png", dpi=150)
