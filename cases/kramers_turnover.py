"""At which friction does a sampler cross a barrier fastest?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

POTENTIAL, TEMPERATURE = "(x^2 - 1)^2", 0.25
frictions = np.geomspace(0.05, 25.6, 10)

models = [ps.Langevin(POTENTIAL, friction=friction, temperature=TEMPERATURE) for friction in frictions]
gaps = np.array([ps.spectrum(model, k=2, tol=0.03).gap for model in models])
overdamped = ps.spectrum(ps.Overdamped(POTENTIAL, temperature=TEMPERATURE)).gap

# Kramers' rate for a high barrier, out of both wells, with the curvatures 8 at the bottom and −4 at the top.
fine = np.geomspace(frictions[0], frictions[-1], 100)
kramers = (np.sqrt(fine**2 / 4 + 4) - fine / 2) * np.sqrt(8 / 4) / np.pi * np.exp(-1 / TEMPERATURE)

best = gaps.argmax()
print(f"The gap peaks at {gaps[best]:.4f} near friction {frictions[best]:.1f}.")
print(f"At friction {frictions[0]:g} energy changes too slowly, and the gap is {gaps[0]:.4f}.")
print(f"At friction {frictions[-1]:g} it is {gaps[-1] * frictions[-1] / overdamped:.3f} of the overdamped gap over γ.")
assert (np.diff(gaps[: best + 1]) > 0).all() and (np.diff(gaps[best:]) < 0).all()
assert 0.3 < frictions[best] < 2
assert abs(gaps[-1] * frictions[-1] / overdamped - 1) < 0.03

figure, panel = plt.subplots(figsize=(5.2, 3.6), layout="constrained")
panel.loglog(frictions, gaps, "o-", label="spectral gap")
panel.loglog(fine, kramers, "--", color="0.4", label="Kramers, moderate to high friction")
panel.loglog(fine[60:], overdamped / fine[60:], ":", color="0.4", label=r"overdamped gap / $\gamma$")
panel.set(xlabel=r"friction $\gamma$", ylabel="rate", title=rf"$U = (x^2 - 1)^2$, $\theta$ = {TEMPERATURE}")
panel.legend(frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/kramers_turnover.png", dpi=150)
