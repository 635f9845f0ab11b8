"""Is L = Cov^(1/2) the best preconditioner?

Multiplying both L and γ by c only runs the clock c times as fast, and takes c times the steps. So on a line one sweep
of the friction gives the gap for every (L, γ), and only the shape of L can be better or worse at equal cost.
"""

from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps


@cache
def gap(potential, friction, preconditioner):
    return ps.spectrum(ps.Langevin(potential, friction=friction, preconditioner=preconditioner), k=2, tol=0.02).gap


figure, panels = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
ratios, scales, best = 2.0 ** np.arange(-2, 5), np.geomspace(1 / 8**0.5, 8**0.5, 81), {}
for panel, (name, potential) in zip(panels, {"Gaussian": "x^2/8", "double well": "(x^2 - 1)^2"}.items(), strict=False):
    root = np.sqrt(ps.equilibrium(ps.Overdamped(potential)).cov.item())
    sweep = np.array([gap(potential, ratio, root) for ratio in ratios])
    best[name] = ratios[sweep.argmax()], sweep.max()
    assert np.isclose(gap(potential, 3 * best[name][0], 3 * root), 3 * sweep.max(), rtol=0.03)
    print(f"{name}: with L = Cov^(1/2) = {root:.2f}, the gap peaks at {sweep.max():.2f} near γ = {best[name][0]:g}.")

    frictions = 2 * scales
    rates = scales * np.exp(np.interp(np.log(frictions[:, None] / scales), np.log(ratios), np.log(sweep)))
    image = panel.contourf(root * scales, frictions, np.log10(rates), levels=np.linspace(-1.6, 0.6, 12), extend="min")
    panel.axvline(root, color="red", label="$L$ = Cov$^{1/2}$")
    panel.plot(root * scales, best[name][0] * scales, "w--", label=r"best $\gamma$ for each $L$")
    panel.set_xscale("log", base=2)
    panel.set_yscale("log", base=2)
    panel.set(xlabel="$L$", ylabel=r"friction $\gamma$", ylim=frictions[[0, -1]], title=name)
panels[0].legend(loc="upper left", fontsize="small", facecolor="0.8")
figure.colorbar(image, ax=panels[:2], label=r"$\log_{10}$ gap")

# In the plane, two independent axes mix as slowly as the slower one. Equal cost means that the stiffest direction has
# the same frequency, so the axis with the larger L·√(mean curvature) is held at 1. The friction is 1.
shapes = 2.0 ** np.linspace(-2, 2, 5)  # L along x over L along y, as a multiple of that in Cov^(1/2)
peaks = {}
for name, potential, curvature in [("Gaussian", "x^2/8", "1/4"), ("double well", "(x^2 - 1)^2", "12*x^2 - 4")]:
    target = ps.equilibrium(ps.Overdamped(potential))
    along_x = shapes * np.sqrt(target.cov.item())
    stiffest = np.maximum(along_x * np.sqrt(target.expect(curvature)), 1)
    pairs = np.round([along_x / stiffest, 1 / stiffest], 9).T
    gaps = np.array([min(gap(potential, 1, x), gap("x^2/2", 1, y)) for x, y in pairs])
    peaks[name] = gaps[2] / gaps.max()
    panels[2].semilogx(shapes, gaps, "o-", base=2, label=f"{name} × N(0, 1)")
    print(f"{name} × N(0, 1), at equal cost: Cov^(1/2) gives {peaks[name]:.0%} of the best gap, {gaps.max():.3f}.")
panels[2].axvline(1, color="red")
panels[2].set(xlabel="$L_x / L_y$, relative to Cov$^{1/2}$", ylabel="gap", title="the shape of $L$, at equal cost")
panels[2].legend(loc="center", fontsize="small", framealpha=1)

print("So the size of L only sets the clock, and no shape that was tried beats Cov^(1/2) at equal cost.")
assert best["Gaussian"][0] == 2 and abs(best["Gaussian"][1] - 1) < 0.02
assert best["double well"][1] < 0.35
assert min(peaks.values()) > 0.98
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/best_preconditioner.png", dpi=150)
