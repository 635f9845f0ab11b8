"""Does an ensemble of three coupled anharmonic oscillators follow its limit, in six-dimensional phase space?

python cases/three_dimensions.py
python cases/three_dimensions.py --device cuda --tol 1e-4
mpiexec -n 4 python cases/three_dimensions.py --tol 1e-3
"""

import argparse
import os
import sys
from pathlib import Path

import pdesolve as ps

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--device", default="cpu", help="cpu or cuda")
parser.add_argument("--tol", type=float, default=1e-2)
parser.add_argument("--path", help="a folder to store the run in, and to resume it from")
options = parser.parse_args()

comm = None
if {"PMI_RANK", "PMIX_RANK"} & set(os.environ):  # a launcher such as mpiexec or srun has started this script
    from mpi4py.MPI import COMM_WORLD as comm

model = ps.Langevin("(x^2 + (y - x)^2 + (z - y)^2 + z^2)/2 + (x^4 + y^4 + z^4)/40", preconditioner="covariance")
start = ps.Gaussian([1, 0, -0.5], 0.6)
times = [0.5, 1]

solution = ps.solve(model, start, times, keep="position", comm=comm, **vars(options))
if comm is not None and comm.rank > 0:  # every rank has the result, and one is enough to judge it
    sys.exit()

report = ps.compare(solution, ps.simulate(model, start, times, n=20_000, seed=1))
where = f"{comm.size} ranks" if comm else f"the {'GPU' if options.device == 'cuda' else 'CPU'}"
print(
    solution, report, f"Solved on {where}, with up to {max(f.grid.size for f in solution.frames):,} cells.", sep="\n\n"
)
assert report.consistent

Path("figures").mkdir(exist_ok=True)
report.plot().savefig("figures/three_dimensions.png")
