"""On a badly scaled target, does the ensemble's covariance do as well as knowing the target's?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pdesolve as ps

deviations = np.array([6, 1])
potential = ps.Potential("(x/a)^2/2 + y^2/2", parameters={"a": deviations[0]})
start, times = ps.Gaussian([12, 1], [9, 0.5]), np.linspace(0, 10, 21)
choices = {"none": None, "the target's covariance": np.diag(deviations), "the ensemble's covariance": "covariance"}

figure, panel = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
last = {}
for name, preconditioner in choices.items():
    model = ps.Langevin(potential, friction=1.5, preconditioner=preconditioner)
    entropy = ps.solve(model, start, times, tol=1e-3, keep="moments").relative_entropy
    panel.semilogy(times, np.where(entropy > 1e-4, entropy, np.nan), "o-", markersize=3, label=name)
    last[name] = entropy[times == 5].item()
    print(f"{name:>26}: relative entropy {last[name]:.4f} at t = 5")
panel.set(xlabel="$t$", ylabel="relative entropy")
panel.legend(title="preconditioner", frameon=False, loc="lower left", fontsize="small")

print("Either covariance is over 50 times closer to the target than none.")
assert last["none"] > 50 * max(last["the target's covariance"], last["the ensemble's covariance"])

Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/preconditioners.png", dpi=150)
