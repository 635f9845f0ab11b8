"""The rolling checkpoint of an unfinished run. Unlike the frames, it is of use to one release alone."""

import math
import os
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from ...mesh.homes import Home
from ...mesh.streams import Stream, slabs, streams_among
from ...models.arguments import Array
from .files import uninterrupted, write_file
from .folder import Folder, release

CHECKPOINT, SET_ASIDE = "checkpoint.npz", "checkpoint-set-aside.npz"
STREAMED = "-streamed"
LEAST_INTERVAL = 0.5  # seconds: work lost at a kill, against writes
MOST_OVERHEAD = 0.05  # the part of the time that may go to writing large checkpoints


class Checkpoints:
    """Of the processes of `home`, the first writes and all of them read."""

    def __init__(self, folder: Folder, home: Home) -> None:
        self.folder, self.file, self.home = folder, folder.path / CHECKPOINT, home
        self.due = time.monotonic() + LEAST_INTERVAL

    def offer(self, index: int, state: Callable[[], Mapping[str, Any]]) -> None:
        """Store the `state` of a run on its way to output `index`, if it is time to."""
        if self.home.as_first((began := time.monotonic()) < self.due):
            return
        arrays: dict[str, Any] = {"run": self.folder.id, "release": release(), "index": index}
        arrays |= {f"state.{name}": value for name, value in state().items()}
        self.home.by_first(
            lambda: write_file(self.file, lambda file: uninterrupted(_write, file, arrays)),
            streams_among(arrays.values()),
        )
        now = time.monotonic()
        self.due = now + max(LEAST_INTERVAL, (now - began) / MOST_OVERHEAD)

    def restore(self, first_missing: int, restore: Callable[[dict[str, Any]], None]) -> int | None:
        """Hand the stored state to `restore`, and return the output that it was on its way to, if it is of use."""
        if not self.home.as_first(self.file.exists()):
            return None
        try:
            with zipfile.ZipFile(self.file) as archive:
                stored = {Path(name).stem.removesuffix(STREAMED): _read(archive, name) for name in archive.namelist()}
                if stored["run"] != self.folder.id:
                    raise ValueError("it belongs to another run")
                if stored["release"] != release():
                    raise ValueError(f"it was written by pdesolve {stored['release']}")
                if stored["index"] > first_missing:
                    return None
                restore({name.removeprefix("state."): stored[name] for name in stored if name.startswith("state.")})
        except MemoryError:
            raise
        except Exception as error:  # whatever is wrong with it, the run does not depend on it
            self.home.by_first(lambda: os.replace(self.file, self.file.with_name(SET_ASIDE)))
            warnings.warn(
                f"{self.file} cannot be used ({error}), and is now {SET_ASIDE}. The stored outputs are kept, and the "
                "others are solved from the start",
                RuntimeWarning,
                stacklevel=4,
            )
            return None
        return stored["index"]

    def clear(self) -> None:
        for name in (CHECKPOINT, SET_ASIDE):
            if self.home.as_first((file := self.file.with_name(name)).exists()):
                self.home.by_first(partial(file.unlink, missing_ok=True))


def _write(file: BinaryIO, arrays: Mapping[str, Any]) -> None:
    """As `np.savez` would, but a Stream goes in slab by slab, under a name that says so."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            is_stream = isinstance(value, Stream)
            with archive.open(name + STREAMED * is_stream + ".npy", "w", force_zip64=True) as entry:
                if not is_stream:
                    npy.write_array(entry, np.asarray(value), allow_pickle=False)
                    continue
                npy.write_array_header_1_0(entry, {"descr": "<f8", "fortran_order": False, "shape": value.shape})
                for slab in value:
                    entry.write(np.ascontiguousarray(slab, "<f8").data.cast("B"))


def _read(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as entry:
        if not name.endswith(STREAMED + ".npy"):
            array = npy.read_array(entry, allow_pickle=False)
            return array if array.ndim else array.item()
        npy.read_magic(entry)
        shape, begin = npy.read_array_header_1_0(entry)[0], entry.tell()

    def read() -> Iterator[Array]:
        with archive.open(name) as entry:
            entry.read(begin)
            for rows in slabs(shape):
                data = entry.read(8 * math.prod(shape[1:]) * len(range(shape[0])[rows]))
                yield np.frombuffer(data, "<f8").reshape(-1, *shape[1:])

    return Stream(shape, read)
