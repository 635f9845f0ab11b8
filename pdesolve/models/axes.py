"""The names of the coordinates: x1…xd, then v1…vd."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

ALIASES = {"x": "x1", "y": "x2", "z": "x3", "v": "v1"}
GROUPS = {"position": "x", "velocity": "v"}


def canonical(name: str) -> str | None:
    """The numbered name of a coordinate, or None if `name` is not one."""
    name = ALIASES.get(name, name)
    return name if re.fullmatch(r"[xv][1-9][0-9]{0,3}", name) else None


@cache
def position_axes(dim: int) -> tuple[str, ...]:
    return tuple(f"x{i + 1}" for i in range(dim))


def phase_axes(dim: int) -> tuple[str, ...]:
    return position_axes(dim) + tuple(f"v{i + 1}" for i in range(dim))


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (name[0] == "v", int(name[1:]))))


def select(axes: Sequence[str], names: Iterable[str]) -> list[int]:
    """The increasing indices of the coordinates and groups `names` among `axes`."""
    chosen: set[int] = set()
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"an axis is given by its name, such as 'x1' or 'position', not by {name!r}")
        found = {i for i, axis in enumerate(axes) if axis[0] == GROUPS.get(name) or axis == canonical(name)}
        if not found:
            raise ValueError(f"there is no axis {name!r} here: the axes are {', '.join(axes)}")
        chosen |= found
    return sorted(chosen)
