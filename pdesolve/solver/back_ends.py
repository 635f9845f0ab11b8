"""From the arguments `device` and `comm` to where the density will live. Their libraries are imported only here."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import BackEndError
from ..mesh.device import Device, SimulatedDevice
from ..mesh.homes import HOST, Home
from ..models.dynamics import Dynamics
from ..models.problem import Problem, check_model, probes

INSTALL_CUDA = 'pip install "numba-cuda[cu13]" cupy-cuda13x (or cu12 and cuda12x, for a CUDA 12 driver)'
INSTALL_MPI = "pip install mpi4py mpich (leave out mpich on a cluster that has its own MPI)"


def choose_home(model: Dynamics, device: Any, comm: Any) -> Home:
    home = HOST if comm is None else _ranks(comm)
    with home.together("choose"):
        check_model(model)
        if not isinstance(device, str) or device not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu' or 'cuda', but is {device!r}. CUDA_VISIBLE_DEVICES picks the GPU")
        if device == "cuda" and comm is not None:
            raise ValueError("device='cuda' runs on one GPU, and comm on CPUs: leave one of them out")
        if model.equation != "kinetic" and (device == "cuda" or comm is not None):
            argument = "comm" if device == "cpu" else "device='cuda'"
            raise ValueError(
                f"{argument} serves the kinetic equation of a Langevin model alone, and this is the {model.equation} "
                "equation, whose grid has half as many axes: leave it out"
            )
    return _device() if device == "cuda" else home


@np.errstate(all="ignore")
def fingerprint(problem: Problem, request: Mapping[str, Any]) -> str:
    """What tells one rank's call from another's. It is rounded, as machines may differ in the last digits."""
    model, d, mean, cov = problem.model, problem.dim, problem.mean, problem.cov
    energies, L = model.potential(*probes(problem.parts).T), model.preconditioner(mean[:d], cov[:d, :d])
    numbers = model.friction, model.temperature, energies, L, mean, cov, problem.times
    return repr((request, [np.float32(np.round(number, 9) + 0.0).tolist() for number in numbers]))


def _ranks(comm: Any) -> Home:
    mpi = sys.modules.get("mpi4py.MPI")  # whoever has a communicator has imported it
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise TypeError(
            f"comm must be a communicator of mpi4py, such as MPI.COMM_WORLD, but is {comm!r}. To get it: {INSTALL_MPI}"
        )
    from ..mesh.ranks import Ranks

    return Ranks(comm) if comm.size > 1 else HOST


def _device() -> Home:
    from numba import config

    if config.ENABLE_CUDASIM:
        return SimulatedDevice()
    try:
        import cupy
        from numba import cuda
    except ImportError as error:
        raise BackEndError(f"device='cuda' needs CuPy and numba-cuda ({error}): {INSTALL_CUDA}") from None
    if not cuda.is_available():
        raise BackEndError(
            f"device='cuda' finds no GPU that it can use: check that nvidia-smi lists one, and {INSTALL_CUDA}"
        )
    return Device(cupy)
