import os
import subprocess
import sys


def test_only_a_run_that_compiles_says_so(tmp_path):
    script = "import pdesolve as ps; ps.equilibrium(ps.Overdamped('x^2'))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stderr
        for _ in range(2)
    )
    assert first.count(b"compiling") == 1
    assert second == b""
