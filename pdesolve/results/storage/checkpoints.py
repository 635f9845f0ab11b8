"""The rolling checkpoint of an unfinished run. Unlike the frames, it is of use to one release alone."""

import os
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .files import uninterrupted, write_file
from .folder import Folder, release

CHECKPOINT, SET_ASIDE = "checkpoint.npz", "checkpoint-set-aside.npz"
LEAST_INTERVAL = 0.5  # seconds: work lost at a kill, against writes
MOST_OVERHEAD = 0.05  # the part of the time that may go to writing large checkpoints


class Checkpoints:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.file = folder, folder.path / CHECKPOINT
        self.due = time.monotonic() + LEAST_INTERVAL

    def offer(self, index: int, state: Callable[[], Mapping[str, Any]]) -> None:
        """Store the `state` of a run on its way to output `index`, if it is time to."""
        if (began := time.monotonic()) < self.due:
            return
        arrays: dict[str, Any] = {"run": self.folder.id, "release": release(), "index": index}
        arrays |= {f"state.{name}": value for name, value in state().items()}
        write_file(self.file, lambda file: uninterrupted(lambda: np.savez(file, **arrays)))
        now = time.monotonic()
        self.due = now + max(LEAST_INTERVAL, (now - began) / MOST_OVERHEAD)

    def restore(self, first_missing: int, restore: Callable[[dict[str, Any]], None]) -> int | None:
        """Hand the stored state to `restore`, and return the output that it was on its way to, if it is of use."""
        if not self.file.exists():
            return None
        try:
            with self.file.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                if stored["run"] != self.folder.id:
                    raise ValueError("it belongs to another run")
                if stored["release"] != release():
                    raise ValueError(f"it was written by pdesolve {stored['release']}")
                if (index := int(stored["index"])) > first_missing:
                    return None
                arrays = {name.removeprefix("state."): stored[name] for name in stored if name.startswith("state.")}
            restore({name: array if array.ndim else array.item() for name, array in arrays.items()})
        except MemoryError:
            raise
        except Exception as error:  # whatever is wrong with it, the run does not depend on it
            os.replace(self.file, self.file.with_name(SET_ASIDE))
            warnings.warn(
                f"{self.file} cannot be used ({error}), and is now {SET_ASIDE}. The stored outputs are kept, and the "
                "others are solved from the start",
                RuntimeWarning,
                stacklevel=4,
            )
            return None
        return index

    def clear(self) -> None:
        for name in (CHECKPOINT, SET_ASIDE):
            if (file := self.file.with_name(name)).exists():
                file.unlink(missing_ok=True)
