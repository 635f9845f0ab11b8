import threading
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from os import getpid

import numpy as np
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import pdesolve as ps

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

START, SIZES = ps.Gaussian(-1, 0.2), {"sizes": [8, 300], "replicas": 300, "steps": [0.25, 0.1], "seed": 3}
LAMBDAS = ps.Langevin(lambda x: x**4 / 4, preconditioner="covariance")
KINK = ps.Overdamped("x^2/2 + abs(x)/5")
FLUID = ps.Hydrodynamic(ps.Langevin("x^2/2", preconditioner="covariance"))
STUDIES = {
    "limit of lambdas": lambda **on: ps.particle_limit(
        LAMBDAS, START, 0.5, observable=lambda x, v: x * v, **SIZES, **on
    ),
    "limit from a snapshot": lambda **on: ps.particle_limit(LAMBDAS, snapshot(), 0.4, **SIZES, **on),
    "limit at a kink": lambda **on: ps.particle_limit(KINK, START, 0.1, **SIZES, **on),
    "space": lambda **on: ps.convergence(LAMBDAS, START, 0.5, order=3, levels=[16, 24, 32], **on),
    "time": lambda **on: ps.convergence(ps.Langevin("x^2/2"), START, 0.5, refine="time", **on),
    "tolerance": lambda **on: ps.convergence(FLUID, START, 0.5, refine="tolerance", levels=[1e-2, 1e-3], **on),
}


def snapshot():
    """Its spline has negative coefficients, so drawing from it enters a kernel that a forked worker must not thread."""
    return ps.solve(LAMBDAS, START, 0.3).at(0.3)


def numbers(study):
    return {name: value for name, value in study.to_dict().items() if name != "seconds"}


@cache
def serial(name):
    return numbers(STUDIES[name]())


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    for name in STUDIES:  # so that the workers find the kernels compiled
        serial(name)
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its status pages would otherwise claim a fixed port
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module", params=["threads", "processes", "client", "client's executor"])
def executor(request):
    if request.param.startswith("client"):
        client = request.getfixturevalue("client")
        yield client if request.param == "client" else client.get_executor()
        return
    with ThreadPoolExecutor(3) if request.param == "threads" else ProcessPoolExecutor(2) as pool:
        yield pool


@pytest.mark.parametrize("name", STUDIES)
def test_an_executor_changes_no_number_and_no_setting(name, executor):
    expected, before = serial(name), (list(warnings.filters), threadpool_info())
    assert numbers(STUDIES[name](executor=executor)) == expected
    assert (warnings.filters, threadpool_info()) == before


@pytest.mark.parametrize("study", ["particle_limit", "convergence"])
def test_a_workers_error_arrives_with_its_type_message_and_place(study, executor):
    home = getpid(), threading.get_ident()

    class Homesick(Exception):
        pass

    def potential(x):
        if (getpid(), threading.get_ident()) != home:
            raise Homesick("the data is not on this worker")
        return x**2 / 2

    options = SIZES if study == "particle_limit" else {"levels": [16, 24]}
    with pytest.raises(Homesick, match="not on this worker") as caught:
        getattr(ps, study)(ps.Langevin(potential), START, 0.5, executor=executor, **options)
    assert "in potential" in "".join(traceback.format_exception(caught.value))


def test_a_refusal_on_a_worker_is_the_serial_one(executor):
    messages = set()
    for on in (None, executor):
        with pytest.raises(ps.AccuracyError, match="unstable") as caught:
            ps.particle_limit(ps.Langevin("200*x^2"), START, 1, dt=0.5, executor=on, **SIZES)
        messages.add((caught.type, str(caught.value)))
    assert len(messages) == 1


def test_threads_take_a_function_that_cannot_be_pickled():
    lock = threading.Lock()

    def observable(x):
        with lock:
            return np.cos(x)

    with ThreadPoolExecutor(2) as pool:
        runs = [ps.particle_limit(KINK, START, 0.1, observable=observable, executor=on, **SIZES) for on in (pool, None)]
    assert numbers(runs[0]) == numbers(runs[1])


@pytest.mark.parametrize("wrong", [4, "dask", ThreadPoolExecutor])
def test_what_is_no_executor_is_refused(wrong):
    with pytest.raises(TypeError, match="executor must be"):
        ps.convergence(KINK, START, 1, executor=wrong)
