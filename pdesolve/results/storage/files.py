"""Single files that are whole or absent: written under a temporary name, and checked when read."""

import errno
import math
import os
import secrets
import zlib
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import h5netcdf  # type: ignore[import-untyped]
import h5py
import numpy as np

from ...errors import StorageError
from ...mesh.streams import Stream, slabs

FORMAT = 1
PARTIAL = ".pdesolve-*.part"  # files that are still being written

T = TypeVar("T")


class Sheet(NamedTuple):
    """A NetCDF file's contents. Attributes are text or numbers, and a variable is (dimensions, array or Stream)."""

    attrs: dict[str, Any]
    variables: dict[str, tuple[tuple[str, ...], Any]]

    def __call__(self, name: str) -> Any:
        return self.variables[name][1]

    @property
    def checksum(self) -> int:
        return self.copy_and_check(lambda name, rows, slab: None)

    def copy_and_check(self, copy: Callable[[str, Any, Any], None]) -> int:
        """CRC-32 of the attributes, then the variables, each in the order of their names. `copy` sees every slab."""
        total = 0
        for name, value in sorted(self.attrs.items()):
            data = value.encode() if isinstance(value, str) else np.asarray(value, "<f8").tobytes()
            total = zlib.crc32(name.encode() + data, total)
        for name in sorted(self.variables):
            total, done, is_stream = zlib.crc32(name.encode(), total), 0, isinstance(self(name), Stream)
            for slab in self(name) if is_stream else [np.asarray(self(name))]:
                total = zlib.crc32(np.ascontiguousarray(slab, slab.dtype.newbyteorder("<")).data, total)
                copy(name, slice(done, done := done + len(slab)) if is_stream else ..., slab)
        return total


def damaged(path: Path, cause: object) -> StorageError:
    return StorageError(
        f"{path} is damaged ({cause}). Restore it from a copy, or delete it and repeat the call that stored it"
    )


def check_format(path: Path, version: Any) -> None:
    if version > FORMAT:
        raise StorageError(
            f"{path} has format version {version}, which is newer than the version {FORMAT} that this pdesolve reads: "
            "upgrade pdesolve"
        )


def cannot_write(path: Path, error: OSError) -> StorageError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    way_out = (
        "The disk or a quota is full. What was stored before is intact: make room, and the same call goes on from there"
        if is_full
        else "Give a path where files can be written"
    )
    failure = StorageError(f"cannot write {path}: {error.strerror or error}. {way_out}")
    failure.errno = error.errno
    return failure


def write_file(path: Path, write: Callable[[BinaryIO], object], place: Callable[..., object] | None = None) -> None:
    """Have `write` fill a temporary file, and once that is on the disk, `place` it at `path`: by default, rename it."""
    partial = path.with_name(PARTIAL.replace("*", secrets.token_hex(8)))
    try:
        try:
            with open(partial, "xb+") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            (place or os.replace)(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from None


def write_netcdf(path: Path, sheet: Sheet) -> None:
    # The writing thread owns the file, so that a Ctrl-C cannot close it under HDF5.
    uninterrupted(write_file, path, lambda file: _render(sheet, _Shield(file)))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise StorageError(f"cannot read {path}: {os.strerror(error.errno or 0)}") from None
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise damaged(path, error) from None


def read_netcdf(path: Path, skip: Collection[str] = (), most: float = math.inf) -> Sheet:
    """The sheet in a file, without the names of its dimensions. It is checked unless variables are skipped.

    A variable with several axes and more than `most` values stays in the file, as a Stream.
    """
    with _reading(path):
        sheet = uninterrupted(_parse, path, skip, most)
        checksum, version = sheet.attrs.pop("checksum"), int(sheet.attrs["format_version"])
    check_format(path, version)
    if not skip and sheet.checksum != checksum:
        raise damaged(path, "its checksum does not match")
    return sheet


def uninterrupted(function: Callable[..., T], *arguments: Any) -> T:
    """Call it in another thread. h5py's finalisers would swallow a Ctrl-C that arrived while they ran."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


class _Shield:
    """A file that keeps its first error to itself, because HDF5 does not recover from a failed write."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self.file, name)

        def shielded(*arguments: Any) -> Any:
            try:
                return method(*arguments)
            except OSError as error:
                self.error = self.error or error
                return 0

        return shielded

    def confess(self) -> None:
        if self.error:
            raise self.error


def _render(sheet: Sheet, target: _Shield) -> None:
    sheet = Sheet({"format_version": FORMAT, **sheet.attrs}, sheet.variables)
    with h5netcdf.File(target, "w") as file:
        file.dimensions = {
            name: size
            for dims, array in sheet.variables.values()
            for name, size in zip(dims, np.shape(array), strict=True)
        }
        for name, (dims, array) in sheet.variables.items():
            kind = np.dtype(float) if isinstance(array, Stream) else np.asarray(array).dtype
            if kind.kind == "b":  # NetCDF has no such type, and this is how xarray marks it
                file.create_variable(name, dims, np.int8).attrs["dtype"] = np.bytes_("bool")
            else:
                file.create_variable(name, dims, kind)

        def copy(name: str, rows: Any, slab: Any) -> None:
            file[name][rows] = slab
            target.confess()

        checksum = sheet.copy_and_check(copy)
        # Text of a fixed length is covered by HDF5's own checksums, and text of variable length is not.
        for name, value in {**sheet.attrs, "checksum": checksum}.items():
            file.attrs[name] = np.bytes_(value.encode()) if isinstance(value, str) else value
    target.confess()


def _parse(path: Path, skip: Collection[str], most: float) -> Sheet:
    with h5py.File(path, "r", locking=False) as file:
        attrs = {name: _plain(file.attrs[name]) for name in file.attrs if not name.startswith("_")}
        variables: dict[str, Any] = {}
        for name in file:
            if name in skip:
                continue
            # Loading follows no pointer out of the file.
            if not isinstance(file.get(name, getlink=True), h5py.HardLink) or (data := file[name]).external:
                raise ValueError(f"{name} lies in another file")
            if data.attrs.get("NAME", b"").startswith(b"This is a netCDF dimension but not"):
                continue
            if data.dtype.kind not in "iuf" or data.is_virtual:
                raise ValueError(f"{name} is not an array of numbers")
            if data.ndim > 1 and data.size > most:
                variables[name] = (), _stream(path, name, data.shape)
                continue
            values = np.asarray(data[()])
            variables[name] = (), values.view(bool) if "dtype" in data.attrs else values
    return Sheet(attrs, variables)


def _stream(path: Path, name: str, shape: tuple[int, ...]) -> Stream:
    def slab(rows: slice) -> Any:
        with _reading(path), h5py.File(path, "r", locking=False) as file:
            return file[name][rows]

    return Stream(shape, lambda: (uninterrupted(slab, rows) for rows in slabs(shape)))


def _plain(value: Any) -> Any:
    if isinstance(value, h5py.Empty):
        return ""
    value = np.asarray(value).item() if np.size(value) == 1 else value
    return value.decode() if isinstance(value, bytes) else value
