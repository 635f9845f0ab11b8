"""Does each of the three schemes converge at its stated order, in space and in time?"""

from pathlib import Path

import matplotlib.pyplot as plt

import pdesolve as ps

harmonic = ps.Langevin("x^2/2", preconditioner="covariance")
gas = ps.Hydrodynamic(ps.Langevin("x^2/2 + cos(x)/3"), closure="isothermal")
problems = {  # the problem, its orders in space, and its order in time
    "kinetic": (harmonic, ps.Gaussian(1, 0.5), [3, 9], 6),
    "overdamped": (ps.Overdamped("x^2/2"), ps.Gaussian(2, 0.25), [2, 6], 4),
    "hydrodynamic": (gas, ps.Gaussian(0.3, 0.7), [1, 5], 4),
}

figure, panels = plt.subplots(2, 3, figsize=(11.5, 6.2), layout="constrained", sharey="row")
for (name, (model, start, orders, time_order)), (above, below) in zip(problems.items(), panels.T, strict=True):
    studies = [
        (above, order, ps.convergence(model, start, 1, order=order, levels=[50, 70, 100, 140, 200])) for order in orders
    ]
    studies.append((below, time_order, ps.convergence(model, start, 1, refine="time")))
    for panel, stated, study in studies:
        print(f"{name:>12} in {study.refine:5}: stated order {stated:2}, observed {study.order:5.2f}")
        assert abs(study.order / stated - 1) < 0.1
        clear = ~study.at_floor
        levels, errors, spacings = study.levels[clear], study.errors[clear], study.spacings[clear]
        (line,) = panel.loglog(levels, errors, "o", label=f"order {stated}: observed {study.order:.2f}")
        panel.loglog(levels, errors[-1] * (spacings / spacings[-1]) ** stated, "--", color=line.get_color(), lw=1)
    above.set(title=f"{name.capitalize()}, in space", xlabel="cells per axis", ylim=(1e-12, 0.3))
    below.set(title=f"{name.capitalize()}, in time", xlabel="time step")
    above.set_xticks([50, 100, 200], labels=["50", "100", "200"])
    below.set_xticks(study.levels[::2], labels=[f"{step:.2g}" for step in study.levels[::2]])
for panel in panels.flat:
    panel.set_xticks([], minor=True)
    panel.legend(frameon=False, fontsize="small", loc="lower left" if panel in panels[0] else "upper left")
for panel in panels[:, 0]:
    panel.set_ylabel("L1 error (dashed: the stated slope)")

print("Every observed order is within a tenth of the stated one.")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/convergence_of_schemes.png", dpi=110)
