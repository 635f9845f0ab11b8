import os

import matplotlib
from hypothesis import settings

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")  # set it to 0 to run the GPU's tests on a GPU
matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
