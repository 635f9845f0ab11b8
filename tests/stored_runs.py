"""What the tests of storage share."""

import numpy as np

from pdesolve.results.fluid import Flow

SERIES = ("times", "mean", "cov", "mass", "outflow", "error_estimate", "preconditioner")


def assert_identical(solution, expected):
    """Bit for bit, in everything that a user can read."""
    for name in SERIES:
        np.testing.assert_array_equal(getattr(solution, name), getattr(expected, name), err_msg=name, strict=True)
    np.testing.assert_equal(solution.observables, expected.observables)
    assert getattr(solution, "crossing_time", "none") == getattr(expected, "crossing_time", "none")
    assert repr(solution) == repr(expected)
    for frame, other in zip(solution.frames, expected.frames, strict=True):
        np.testing.assert_equal((frame.grid, frame.entropy, frame.energy), (other.grid, other.entropy, other.energy))
        assert type(frame.snapshot) is type(other.snapshot)
        if other.snapshot is not None:
            assert (frame.snapshot.axes, frame.snapshot.grid) == (other.snapshot.axes, other.snapshot.grid)
            np.testing.assert_array_equal(frame.snapshot.values, other.snapshot.values, strict=True)
            if isinstance(other.snapshot, Flow):
                np.testing.assert_array_equal(frame.snapshot.momentum, other.snapshot.momentum, strict=True)


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}
