"""A study's tasks on an executor: threads, processes, or the workers of a Dask cluster."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
import numba
from threadpoolctl import threadpool_limits

Task = TypeVar("Task")
Result = TypeVar("Result")


def as_executor(executor: Any) -> Any:
    """None, or something whose `map` gives results. That of a Dask client gives futures."""
    if executor is None:
        return None
    if isinstance(executor, type) or not callable(getattr(executor, "map", None)):
        raise TypeError(
            f"executor must be a concurrent.futures executor or a dask.distributed Client, but is {executor!r}: "
            "give one such as ProcessPoolExecutor(4), or leave it out"
        )
    return executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor


def share_out(work: Callable[[Task], Result], tasks: Iterable[Task], executor: Any) -> list[Result]:
    """`work` of each task, in order. The first that fails raises its error here, and those that wait are dropped."""
    if executor is None:
        return [work(task) for task in tasks]
    # Threads that each limit BLAS and then restore it would leave it limited.
    with threadpool_limits(1, "blas"):
        try:
            return [parcel.open() for parcel in executor.map(_serve, [_Parcel((work, task)) for task in tasks])]
        except WorkerError as failure:
            raise failure.args[1].open() from failure


class WorkerError(Exception):
    """Carries a worker's error home, and with it the executor's account of where it arose."""

    def __str__(self) -> str:
        return self.args[0]


@dataclass(frozen=True, repr=False)
class _Parcel:
    """Contents that cross to another process by cloudpickle, which takes lambdas. Between threads nothing is copied."""

    contents: Any
    is_packed: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.contents if self.is_packed else cloudpickle.dumps(self.contents), True)

    def open(self) -> Any:
        return cloudpickle.loads(self.contents) if self.is_packed else self.contents


def _serve(parcel: _Parcel) -> _Parcel:
    """On one thread, since the executor's workers share the cores, and a forked one cannot start threads."""
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        work, task = parcel.open()
        return _Parcel(work(task))
    except Exception as error:
        raise WorkerError(f"{type(error).__name__}: {error}", _Parcel(error)) from error
    finally:
        numba.set_num_threads(threads)
