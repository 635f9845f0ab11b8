"""Every public call and command at two sizes: its first call in a new process, and warm. Usage: bench_calls.py [NAME …]

No solver was tuned to these problems. The first call includes imports and loading the compiled kernels.
"""

import subprocess
import sys
import tempfile

SETUP = """
import itertools, numpy as np, pdesolve as ps
U, x0, t, n = {problem}
def langevin(): return ps.Langevin(U, friction=1.5, preconditioner="covariance")
def start(): return ps.Gaussian(x0, 0.3)
def solved(times=t): return ps.solve(langevin(), start(), times)
def simulated(): return ps.simulate(langevin(), start(), t, n, seed=0)
names = (f"out{{i}}" for i in itertools.count())
"""
SIZES = {
    "d = 1, n = 1e4": '"x^4/4 + x^2/2 + 0.3*x", 0.8, 2.0, 10**4',
    "d = 2, n = 1e6": '"x^4/20 + x^2/2 + y^2 + 0.5*x*y", [0.8, -0.3], 2.0, 10**6',
}
CALLS = {  # name: (what it needs, the call)
    "solve, kinetic": ("", "solved()"),
    "solve, 20 outputs": ("", "solved(np.linspace(0.1, t, 20))"),
    "solve, overdamped": ("", "ps.solve(ps.Overdamped(U), start(), t)"),
    "solve, isothermal": ("", "ps.solve(ps.Hydrodynamic(langevin(), closure='isothermal'), start(), t)"),
    "exact": ("", "ps.exact(ps.Langevin('x^2', preconditioner='covariance'), start(), t)"),
    "equilibrium": ("", "ps.equilibrium(langevin())"),
    "simulate": ("", "simulated()"),
    "compare": ("s, p = solved(), simulated()", "ps.compare(s, p)"),
    "distance": ("a, b = solved().at(t), ps.equilibrium(langevin())", "ps.distance(a, b)"),
    "pdf": ("a = solved().at(t); z = np.random.default_rng(0).normal(size=(n, len(a.axes)))", "a.pdf(z)"),
    "sample": ("a = solved().at(t)", "a.sample(n, 0)"),
    "expect": ("a = solved().at(t)", "a.expect('abs(x*v)')"),
    "plot": ("s = solved()", "s.plot().savefig('figure.png')"),
    "save and load": ("s = solved()", "s.save(name := next(names)); ps.load(name).at(t).values"),
    "backward": ("", "ps.backward(ps.Overdamped(U), 'tanh(x)', start(), t)"),
    "spectrum": ("", "ps.spectrum(ps.Overdamped(U))"),
    "asymptotic_variance": ("", "ps.asymptotic_variance(ps.Overdamped(U), 'x')"),
    "convergence": ("", "ps.convergence(ps.Overdamped(U), start(), t, order=4)"),
    "particle_limit": ("", "ps.particle_limit(langevin(), start(), t, sizes=[8, 16, 32], replicas=1000, seed=0)"),
    "read_samples": (
        "np.savetxt('draws.csv', np.random.default_rng(0).normal(size=(n, 2)))",
        "ps.read_samples('draws.csv')",
    ),
}
TIMER = """
import timeit
{needs}
print(*timeit.repeat({call!r}, number=1, repeat=2, globals=globals()))
"""

if __name__ == "__main__":
    print(f"{'seconds, first and warm':24}" + "".join(f"{size:>20}" for size in SIZES))
    for name, (needs, call) in CALLS.items():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        row = f"{name:24}"
        for problem in SIZES.values():
            with tempfile.TemporaryDirectory() as folder:
                script = SETUP.format(problem=problem) + TIMER.format(needs=needs, call=call)
                output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
            row += "".join(f"{float(seconds):10.3f}" for seconds in output.split())
        print(row, flush=True)
