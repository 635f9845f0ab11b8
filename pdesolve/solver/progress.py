"""A progress bar that appears only once a run has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

LONG_RUN = 1.0  # seconds


@contextmanager
def progress_bar(begin: float, end: float, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the time reached. `wanted=None` shows the bar on a terminal alone."""
    if wanted is False or (wanted is None and not (sys.stderr and sys.stderr.isatty() and sys.stdout.isatty())):
        yield lambda now: None
        return
    due = time.monotonic() + (0 if wanted else LONG_RUN)
    shown: list[Any] = []
    with ExitStack() as stack:

        def show(now: float) -> None:
            if not shown and time.monotonic() >= due:
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=not wanted))
                shown.extend([bar, bar.add_task("", total=end - begin)])
            if shown:
                shown[0].update(shown[1], completed=now - begin, description=f"t = {now:<8.4g}")

        yield show
        show(end)
