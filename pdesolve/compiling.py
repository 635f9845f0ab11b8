"""Says so, once, when Numba has to compile a kernel, which makes a first run slow."""

import logging

from numba.core import event


class _Notice(event.Listener):
    is_due = True

    def on_start(self, compilation: event.Event) -> None:
        if self.is_due and compilation.data["dispatcher"].py_func.__module__.startswith("pdesolve."):
            self.is_due = False
            logging.getLogger("pdesolve").warning("pdesolve is compiling its kernels, which later runs will reuse…")

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())
