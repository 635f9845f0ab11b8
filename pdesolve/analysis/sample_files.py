"""Samples from the files that other samplers write."""

import gzip
import os
import zipfile
import zlib
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ..models.arguments import Array
from ..models.axes import canonical, in_order
from .delimited import TextTable

COUNTERS = {"chain", "draw", "id", "index", "iter", "iteration", "row", "sample", "step", "unnamed: 0", "walker"}


def read_samples(
    path: str | os.PathLike[str],
    columns: str | int | Sequence[str | int] | None = None,
    *,
    key: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Array:
    """The samples in a `.npy`, `.npz` or delimited text file, as an array with one row for each.

    `columns` picks and orders columns, by name or by index from 0. By default all are read but row names, words,
    counters such as `chain` and `draw`, and Stan's diagnostics. `key` picks an array of an `.npz`. `header` and
    `decimal` ("." or ",") settle what a text file leaves open. A 3-D array keeps its shape, for `compare`'s `layout`.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a file, not {type(path).__name__}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}")
    if header is not None and not isinstance(header, bool):
        raise TypeError(f"header must be True, False or None, but is {header!r}")
    file, wanted = Path(path), _as_columns(columns)
    suffix = file.suffix.lower()
    if key is not None and suffix != ".npz":
        raise ValueError(f"key picks an array of an .npz file, but the file is {file}: use columns")
    try:
        if suffix in (".npy", ".npz"):
            return _read_arrays(file, wanted, key)
        with (gzip.open if suffix == ".gz" else open)(file, "rt", encoding=encoding, errors="replace") as stream:
            table = TextTable(stream.read(), header, decimal)
        return table.read(_pick(wanted, table.names, table.width) if wanted else _text_variables(table))
    except (ValueError, EOFError, LookupError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{file}: {error}") from None


def _as_columns(columns: Any) -> list[str | int]:
    if columns is None:
        return []
    wanted = list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
    if not wanted or not all(isinstance(c, str | Integral) and not isinstance(c, bool) for c in wanted):
        raise TypeError(f"columns must be names or indices, such as ['x', 'v'] or [0, 1], but is {columns!r}")
    return wanted


def _pick(wanted: list[str | int], names: Sequence[str], width: int) -> list[int]:
    picked = []
    for column in wanted:
        if not isinstance(column, str):
            if not -width <= column < width:
                raise ValueError(f"there is no column {column}: the {width} column(s) are counted from 0")
            picked.append(int(column) % width)
            continue
        if not names:
            raise ValueError(f"its columns have no names, so {column!r} is not one: give indices, counted from 0")
        found = [i for i, name in enumerate(names) if name == column]
        found = found or [i for i, name in enumerate(names) if name.casefold() == column.strip().casefold()]
        if len(found) > 1:
            raise ValueError(f"columns {found} are all named {column!r}: give an index")
        if not found:
            listed = ", ".join(map(repr, names[:30])) + ", …" * (len(names) > 30)
            raise ValueError(f"there is no column {column!r}: the columns are {listed}")
        picked += found
    return picked


def _is_bookkeeping(name: str, is_whole: bool) -> bool:
    return name.endswith("__") or (is_whole and name.casefold().lstrip(".") in COUNTERS)


def _text_variables(table: TextTable) -> list[int]:
    names = table.names or [""] * table.width
    kept = [i for i, name in enumerate(names) if not (table.is_label(i) or _is_bookkeeping(name, table.is_whole(i)))]
    if not kept:
        raise ValueError("it holds only row names, counters and diagnostics: name what to read with columns=")
    return _in_axis_order(kept, names)


def _in_axis_order(kept: list[int], names: Sequence[str]) -> list[int]:
    """Columns that are all named for axes come in the order that every array has: x1…xd, then v1…vd."""
    by_axis = {canonical(names[i].lower()) or "": i for i in kept}
    return kept if "" in by_axis or len(by_axis) < len(kept) else [by_axis[axis] for axis in in_order(by_axis)]


def _read_arrays(file: Path, wanted: list[str | int], key: str | None) -> Array:
    with file.open("rb") as stream:
        try:
            stored = np.load(stream, allow_pickle=False)
            if not isinstance(stored, np.ndarray):
                held = stored.files
                stored = {name: np.asarray(stored[name]) for name in held if key in (None, name)}
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise ValueError("it is damaged, or is not a NumPy file of plain numbers: save it with np.save") from None
    if isinstance(stored, dict):
        if not stored:
            raise ValueError(f"there is no array {key!r}: the arrays are {held}" if key else "it holds no arrays")
        if len(stored) == 1 and not set(stored) & set(wanted):
            (stored,) = stored.values()
    if isinstance(stored, np.ndarray) and stored.dtype.names:
        stored = {name: stored[name] for name in stored.dtype.names}
    labels: Sequence[str | int]
    if isinstance(stored, dict):
        stored, labels = _side_by_side(stored, wanted)
    else:
        if not 1 <= stored.ndim <= 3:
            raise ValueError(f"the array has shape {stored.shape}: save (n, columns), or (chains, draws, columns)")
        stored = stored[:, None] if stored.ndim == 1 else stored
        labels = _pick(wanted, [], stored.shape[-1]) or range(stored.shape[-1])
        stored = stored[..., labels] if wanted else stored
    if stored.dtype.kind not in "iuf" or not stored.size:
        raise ValueError(f"it must hold real numbers, but holds {stored.dtype} of shape {stored.shape}")
    if not (finite := np.isfinite(stored)).all():
        *row, column = (int(i) for i in np.unravel_index(finite.argmin(), finite.shape))
        raise ValueError(
            f"row {', '.join(map(str, row))}, column {labels[column]!r} (counted from 0) is {stored[*row, column]}: "
            "samples must be finite, so remove it or find out why the sampler diverged"
        )
    return np.ascontiguousarray(stored, dtype=float)


def _side_by_side(arrays: dict[str, Array], wanted: list[str | int]) -> tuple[Array, list[str]]:
    """Named arrays as columns. Unasked, only vectors of one length are taken to belong together."""
    names = list(arrays)
    if wanted:
        names = [names[i] for i in _pick(wanted, names, len(names))]
    else:
        kept = [i for i, name in enumerate(names) if not _is_bookkeeping(name, arrays[name].dtype.kind in "iu")]
        names = [names[i] for i in _in_axis_order(kept, names)] or names
    parts = [arrays[name][:, None] if arrays[name].ndim == 1 else arrays[name] for name in names]
    fit = len({part.shape[:-1] for part in parts}) == 1 and parts[0].ndim in (2, 3)
    if not fit or not (wanted or all(arrays[name].ndim == 1 for name in names)):
        shapes = ", ".join(f"{name!r} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"it holds the arrays {shapes}: pick one with key=, or some of equal length with columns=")
    labels = [name for name, part in zip(names, parts, strict=True) for _ in range(part.shape[-1])]
    return np.concatenate(parts, axis=-1), labels
