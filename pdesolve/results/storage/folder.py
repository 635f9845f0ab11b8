"""The folder of a stored result: claiming it, its header, and the names of its files."""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ...errors import StorageError
from .describing import difference
from .files import FORMAT, PARTIAL, Sheet, cannot_write, check_format, damaged, read_netcdf, write_file, write_netcdf

HEADER, ARRAYS = "run.json", "problem.nc"
FRAME = re.compile(r"frame-(\d{6,})\.nc")
LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")  # what a file browser leaves in an empty folder


def release() -> str:
    try:
        return version("pdesolve")
    except PackageNotFoundError:
        return "unknown"


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a folder, but is {path!r}")
    if not os.fspath(path):
        raise ValueError("path is empty: give the name of a folder")
    return Path(path).expanduser().absolute()


def _names(path: Path) -> list[str]:
    return sorted(file.name for file in path.iterdir() if not file.match(PARTIAL) and file.name not in LITTER)


def require_vacant(path: Path) -> None:
    """Refuse, before the work, a folder that a new study could not be saved to."""
    if path.exists() and (not path.is_dir() or _names(path)):
        raise StorageError(f"{path} is not empty, and is not overwritten: give a new or empty folder")


class Folder:
    """A folder with a sound header. Every file in it carries the header's `id`."""

    def __init__(self, path: Path) -> None:
        self.path, file = path, path / HEADER
        if not path.exists():
            raise StorageError(f"{path} does not exist: give the folder that solve or save wrote")
        if not file.is_file():
            way_out = (
                f"its folder, {path.parent}" if (path.parent / HEADER).is_file() else "one that solve or save wrote"
            )
            raise StorageError(f"{path} is not a stored run, which is a folder with a {HEADER}: give {way_out}")
        try:
            self.header = json.loads(file.read_bytes())
            if self.header["format"] != "pdesolve":
                raise ValueError("it names another format")
            check_format(file, self.header["format_version"])
            self.id, self.kind = self.header["id"], self.header["kind"]
        except StorageError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise StorageError(f"{file} is damaged, or was not written by pdesolve ({error!r})") from None
        if self.id != _identify(self.header):
            raise StorageError(f"{file} is damaged or was edited, as its id does not match: restore it from a copy")

    @classmethod
    def claim(
        cls, path: Path, kind: str, identity: Callable[[Any], dict[str, Any]], remarks: Callable[[], dict[str, Any]]
    ) -> "Folder":
        """Make the folder, or take up one that holds the same thing. Any other is refused, and left as it is.

        `identity` gives the entries of the header that must agree, from the stored header or else from None.
        """
        try:
            path.mkdir(parents=True, exist_ok=True)
            names = _names(path)
        except FileExistsError:
            raise StorageError(f"{path} is a file, and is not overwritten: give a new or empty folder") from None
        except OSError as error:
            raise cannot_write(path, error) from None
        if names and HEADER not in names:
            raise StorageError(
                f"{path} holds other files, such as {names[0]}, and is not overwritten: give a new or empty folder"
            )
        if not names:
            header = {"format": "pdesolve", "format_version": FORMAT, "release": release(), "kind": kind}
            header |= identity(None) | remarks()
            text = json.dumps({**header, "id": _identify(header)}, indent=1, allow_nan=False)
            write_file(path / HEADER, lambda file: file.write(text.encode()), _place_if_absent)
        folder = cls(path)
        if names or folder.id != _identify(header):
            folder._check_holds(kind, identity)
        return folder

    def _check_holds(self, kind: str, identity: Callable[[Any], dict[str, Any]]) -> None:
        if self.kind != kind:
            reason: str | None = f"its kind is {self.kind!r}, not {kind!r}"
        else:
            asked = identity(self.header)
            reason = next(filter(None, (difference(self.header.get(key), asked[key]) for key in asked)), None)
        if reason:
            raise StorageError(
                f"{self.path} holds another problem or result ({reason}), and is not overwritten: give a new or empty "
                "folder. To take a stored run further, start from load(path).at(t)"
            )

    def give_up(self) -> None:
        """Leave the folder empty again if it holds nothing solved, so that a corrected call can have it."""
        if set(_names(self.path)) <= {HEADER, ARRAYS}:
            for name in (ARRAYS, HEADER):
                (self.path / name).unlink(missing_ok=True)

    def clear_partial_files(self) -> None:
        """Remove what a killed writer left."""
        for file in self.path.glob(PARTIAL):
            file.unlink(missing_ok=True)

    def frame(self, index: int) -> Path:
        return self.path / f"frame-{index:06d}.nc"

    def indices(self) -> set[int]:
        """Of the frames that are here."""
        return {int(match[1]) for name in os.listdir(self.path) if (match := FRAME.fullmatch(name))}

    def write(self, file: Path, sheet: Sheet) -> None:
        write_netcdf(file, Sheet({"run": self.id, **sheet.attrs}, sheet.variables))

    def read(self, file: Path, skip: tuple[str, ...] = (), most: float = math.inf) -> Sheet:
        sheet = read_netcdf(file, skip, most)
        if sheet.attrs.get("run") != self.id:
            raise damaged(file, "it belongs to another run")
        return sheet


def _identify(header: dict[str, Any]) -> str:
    text = json.dumps({key: value for key, value in header.items() if key != "id"}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _place_if_absent(partial: Path, path: Path) -> None:
    """Of several jobs that claim one folder at once, one wins: unlike a rename, a link replaces nothing."""
    try:
        os.link(partial, path)
    except OSError:  # another job has won, or this file system has no links
        if not path.exists():
            os.replace(partial, path)
