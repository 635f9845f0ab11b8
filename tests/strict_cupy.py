"""A stand-in for CuPy that is as strict as it is: its arrays never mix with NumPy's, or turn into them unasked."""

import operator
from types import SimpleNamespace

import numpy as np


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, array):
        self.array = np.asarray(array)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self.array)

    def __float__(self):
        return float(self.array)

    def __setitem__(self, key, value):
        self.array[bare(key)] = bare(value)

    shape, size, T = (
        property(lambda self, name=name: wrap(getattr(self.array, name))) for name in ("shape", "size", "T")
    )


def bare(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(map(bare, value))
    return value.array if isinstance(value, DeviceArray) else value


def wrap(value):
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function):
    return lambda *values, **options: wrap(function(*bare(values), **{k: bare(v) for k, v in options.items()}))


for name in ("add", "sub", "mul", "matmul", "iadd", "imul", "itruediv", "abs", "getitem"):
    setattr(DeviceArray, f"__{name}__", on_device(getattr(operator, name)))
for name in ("reshape", "sum", "copy"):
    setattr(DeviceArray, name, on_device(getattr(np.ndarray, name)))


def module(free_bytes=8e10):
    """`fetched` has the size of each array that came to the host, and `allocated` that of each new one."""
    names = ("empty_like", "zeros", "copyto", "maximum", "multiply", "log", "stack")
    cupy = SimpleNamespace(fetched=[], allocated=[], **{name: on_device(getattr(np, name)) for name in names})
    cupy.empty = lambda shape, *kind: cupy.allocated.append(np.prod(shape)) or DeviceArray(np.empty(shape, *kind))
    cupy.asarray = lambda array: cupy.allocated.append(array.size) or DeviceArray(np.array(array))
    cupy.asnumpy = lambda held: cupy.fetched.append(held.size) or held.array.copy()
    cupy.cuda = SimpleNamespace(Device=lambda: SimpleNamespace(mem_info=(free_bytes, free_bytes)))
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
    return cupy
