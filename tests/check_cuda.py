"""Compile the GPU's kernels to PTX for a Hopper card. It needs a `cuda` extra, and no GPU."""

from numba import cuda, float64, int64, typeof

from pdesolve.schemes import device_sweeps as kernels

vector, matrix, tables, indices = float64[::1], float64[:, ::1], float64[:, :, ::1], int64[:, ::1]
common = vector, typeof(kernels.Lines(*range(7))), float64, matrix, float64[:, :, :, ::1]
for kernel, signature in {
    kernels.weigh: (vector, int64, vector, int64, matrix, tables, indices),
    kernels.sweep: (*common, tables, indices, int64),
    kernels.relax: (*common, tables, indices, matrix),
}.items():
    ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=(9, 0))
    assert "fma.rn.f64" in ptx
    print(f"{kernel.py_func.__name__} compiles to {len(ptx.splitlines())} lines of PTX")
