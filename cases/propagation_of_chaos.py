"""How fast does a finite ensemble approach its mean-field limit, with and without the correction?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

model, start = ps.Overdamped("x^2/2", preconditioner="covariance"), ps.Gaussian(0, 1)  # the ensemble Kalman sampler
sizes = np.array([8, 16, 32, 64])
plain, corrected = (
    ps.particle_limit(model, start, 3, sizes=sizes, replicas=3000, correction=correction, steps=[], seed=0)
    for correction in (False, True)
)

print(f"Without the correction, fluctuation falls at the rate {plain.fits['fluctuation']},")
print(f"and the bias of E[x²] at {plain.fits['bias']}: it is {plain.fits['bias'].amplitude:.1f}/N.")
print(f"With it, fluctuation falls at {corrected.fits['fluctuation']},")
print(f"and no bias is seen: it is below {corrected.fits['bias'].bound:.2f}/N.")
for study in (plain, corrected):
    assert study.fluctuation_interval[0] < -0.5 < study.fluctuation_interval[1]
assert -1.5 < plain.bias_interval[0] < -1 < plain.bias_interval[1] < -0.5
assert not corrected.bias_is_seen and corrected.fits["bias"].bound < 0.3

figure, (left, right) = plt.subplots(1, 2, figsize=(8.6, 3.5), layout="constrained")
for study, name, marker in [(plain, "as written", "o"), (corrected, "with the correction", "s")]:
    style = {"fmt": marker, "capsize": 2, "markersize": 4, "label": name}
    left.errorbar(sizes, study.fluctuation, 2 * study.fluctuation_noise, **style)
    right.errorbar(sizes, study.bias, 2 * study.bias_noise, **style)
line = np.geomspace(sizes[0], sizes[-1])
left.plot(line, np.sqrt(2 / line), "k--", lw=1, label=r"$\sqrt{2/N}$")
right.plot(line, -2 / line, "k--", lw=1, label="$-2/N$")
right.axhline(0, color="0.6", lw=0.6)
left.set(yscale="log", title="Fluctuation", ylabel="deviation of the mean of $x^2$")
left.set_yticks([0.2, 0.3, 0.4, 0.5], labels=["0.2", "0.3", "0.4", "0.5"], minor=True)
right.set(title="Bias, with ±2 standard errors", ylabel="$E[x^2]$ − its limit")
for panel in (left, right):
    panel.set(xscale="log", xlabel="particles $N$")
    panel.set_xticks(sizes, labels=map(str, sizes))
    panel.set_xticks([], minor=True)
    panel.legend(frameon=False, fontsize="small")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/propagation_of_chaos.png", dpi=110)
