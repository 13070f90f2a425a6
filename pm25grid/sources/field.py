"""A variable on its provider's grid, put together from any number of files and read by window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from pm25grid.errors import InputError, is_damage
from pm25grid.grid import HOUR, hour_of
from pm25grid.sources.find import File
from pm25grid.variables import describe

Reader = Callable[[np.ndarray, slice, slice], np.ndarray]
Method = Literal["smooth", "mode", "conservative"]
TIMELESS = np.array([0], "M8[ns]")  # the one step of a field that never changes


class BadFile(InputError):
    """One file is damaged. A source of many files can go on without it."""

    def __init__(self, file: File, cause: object) -> None:
        super().__init__(file, str(cause))
        self.file = file

    def __str__(self) -> str:
        return f"{self.file}: cannot be read; it may be truncated ({self.args[1]})"


@dataclass(frozen=True, eq=False)
class Piece:
    """One variable in one file. `read(steps, rows, cols)` gives it in our units, NaN in gaps.

    `y` and `x` are pixel centres in the file's order: degrees, or the units of `crs`. On a
    curvilinear grid they only count pixels, and `mesh` is the (2, y, x) longitude and latitude.
    """

    name: str
    file: File
    times: np.ndarray
    y: np.ndarray
    x: np.ndarray
    read: Reader
    crs: str = ""
    mesh: np.ndarray | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Field:
    """`y` descends and `x` ascends. With `valid_days`, steps hold as `grid.step_of` says."""

    name: str
    times: np.ndarray
    y: np.ndarray
    x: np.ndarray
    crs: str = ""
    mesh: np.ndarray | None = None
    method: Method = "smooth"
    valid_days: float | None = None

    def read(self, times: np.ndarray, rows: slice, cols: slice) -> np.ndarray:
        """float32 (time, y, x); NaN at a time that the field lacks."""
        raise NotImplementedError

    def at(self, times: np.ndarray) -> Self:
        """The field with only the files that these times need, light enough to send to a task."""
        raise NotImplementedError

    @property
    def files(self) -> list[File]:
        raise NotImplementedError

    def held(self, times: np.ndarray) -> np.ndarray:
        """Those of some ascending times that the field has."""
        return times[
            np.searchsorted(self.times, times) < np.searchsorted(self.times, times, "right")
        ]

    @property
    def static(self) -> bool:
        return np.array_equal(self.times, TIMELESS)

    def blank(self, times: np.ndarray, rows: slice, cols: slice) -> np.ndarray:
        return np.full((len(times), len(self.y[rows]), len(self.x[cols])), np.nan, np.float32)


@dataclass(frozen=True, eq=False)
class _Placed:
    """A piece as ranges of the field's rows and columns, in the file's order."""

    file: File
    times: np.ndarray
    rows: range
    cols: range
    read: Reader
    skipped: int = 0  # steps of the file that come before `times`

    def between(self, first: np.datetime64, last: np.datetime64) -> "_Placed":
        start, stop = np.searchsorted(self.times, first), np.searchsorted(self.times, last, "right")
        return replace(self, times=self.times[start:stop], skipped=self.skipped + int(start))


def _shared(own: range, window: range) -> tuple[slice, slice, slice] | None:
    """Where a piece's axis meets a window: in the file, in the window, and the flip between."""
    start, stop = (
        max(min(own[0], own[-1]), window.start),
        min(max(own[0], own[-1]) + 1, window.stop),
    )
    if start >= stop:
        return None
    first = min(own.index(start), own.index(stop - 1))
    inside = slice(start - window.start, stop - window.start)
    return slice(first, first + stop - start), inside, slice(None, None, own.step)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mosaic(Field):
    """Where files overlap, the first with a value counts."""

    pieces: Sequence[_Placed]

    def read(self, times: np.ndarray, rows: slice, cols: slice) -> np.ndarray:
        out, variable, fresh = self.blank(times, rows, cols), describe(self.name), True
        for piece in self.pieces:
            _, slots, steps = np.intersect1d(times, piece.times, return_indices=True)
            y = _shared(piece.rows, range(len(self.y))[rows])
            x = _shared(piece.cols, range(len(self.x))[cols])
            if y and x and len(steps):
                try:
                    values = np.asarray(piece.read(steps + piece.skipped, y[0], x[0]), np.float32)[
                        :, y[2], x[2]
                    ]
                except Exception as error:  # each format's library has errors of its own
                    if not is_damage(error):
                        raise
                    raise BadFile(piece.file, error) from None
                # This also removes fill values that a file does not declare, such as 9.97e36.
                possible = (values >= max(variable.low, -1e30)) & (
                    values <= min(variable.high, 1e30)
                )
                values = np.where(possible, values, np.float32(np.nan))
                if not fresh:
                    old = out[slots, y[1], x[1]]
                    values = np.where(np.isnan(old), values, old)
                out[slots, y[1], x[1]], fresh = values, False
        return out

    def at(self, times: np.ndarray) -> Self:
        times = self.held(times)
        first, last = times[[0, -1]] if len(times) else (TIMELESS[0] + HOUR, TIMELESS[0] - HOUR)
        spans = (
            p.between(first, last)
            for p in self.pieces
            if p.times[0] <= last and p.times[-1] >= first
        )
        return replace(
            self, times=times, pieces=[p for p in spans if np.isin(times, p.times).any()]
        )

    @property
    def files(self) -> list[File]:
        return [piece.file for piece in self.pieces]


@dataclass(frozen=True, eq=False, kw_only=True)
class Derived(Field):
    """`formula(times, *values)` of fields on one grid, each read some time earlier."""

    terms: Sequence[tuple[Field, np.timedelta64]]
    formula: Callable[..., np.ndarray]

    def read(self, times: np.ndarray, rows: slice, cols: slice) -> np.ndarray:
        values = [field.read(times - lag, rows, cols) for field, lag in self.terms]
        return self.formula(times, *values).astype(np.float32)

    def at(self, times: np.ndarray) -> Self:
        terms = [(field.at(times - lag), lag) for field, lag in self.terms]
        return replace(self, times=self.held(times), terms=terms)

    @property
    def files(self) -> list[File]:
        return [file for field, _ in self.terms for file in field.files]


@dataclass(frozen=True, eq=False, kw_only=True)
class Hourly(Field):
    """The mean of the scans or orbits that fall in each hour."""

    scans: Field

    def _within(self, times: np.ndarray) -> np.ndarray:
        return self.scans.times[np.isin(hour_of(self.scans.times), times)]

    def read(self, times: np.ndarray, rows: slice, cols: slice) -> np.ndarray:
        out = self.blank(times, rows, cols)
        for layer, hour in zip(out, times, strict=True):
            if len(instants := self._within(hour)):
                values = self.scans.read(instants, rows, cols)
                count = np.count_nonzero(~np.isnan(values), axis=0)
                np.divide(np.nansum(values, axis=0), count, out=layer, where=count > 0)
        return out

    def at(self, times: np.ndarray) -> Self:
        scans = self.scans.at(self._within(times))
        return replace(self, times=self.held(times), scans=scans)

    @property
    def files(self) -> list[File]:
        return self.scans.files


def on_grid_of(field: Field) -> dict:
    return {
        "y": field.y,
        "x": field.x,
        "crs": field.crs,
        "mesh": field.mesh,
        "method": field.method,
    }


def hourly(field: Field) -> Field:
    """The field on our clock. Slow fields and those already on it stay as they are."""
    hours = hour_of(field.times)
    if field.valid_days is not None or np.array_equal(hours, field.times):
        return field
    return Hourly(name=field.name, times=np.unique(hours), scans=field, **on_grid_of(field))


def _lattice(pieces: Sequence[Piece], axis: str) -> tuple[np.ndarray, list[range]]:
    """One ascending axis that holds every piece's, with filler across gaps between tiles."""
    keys = [getattr(piece, axis).tobytes() for piece in pieces]
    distinct = {key: getattr(piece, axis) for key, piece in zip(keys, pieces, strict=True)}
    longest = max(distinct.values(), key=len)
    step = np.abs(np.diff(longest)).max() if len(longest) > 1 else np.inf
    least = np.abs(np.diff(longest)).min() if len(longest) > 1 else 1e-3
    values = np.unique(np.concatenate(list(distinct.values())))
    values = values[np.diff(values, prepend=-np.inf) > 0.02 * least]  # float32 and float64 copies
    for i in np.flatnonzero(np.diff(values) > 1.5 * step)[::-1]:
        count = round((values[i + 1] - values[i]) / step)
        values = np.insert(values, i + 1, np.linspace(values[i], values[i + 1], count + 1)[1:-1])
    ranges = {}
    for key, own in distinct.items():
        at = np.searchsorted(values, own - 0.03 * least)
        sign = -1 if at[-1] < at[0] else 1
        ranges[key] = range(at[0], at[-1] + sign, sign)
        if not np.array_equal(at, ranges[key]):
            odd = pieces[keys.index(key)].file
            other = next((p.file for p, k in zip(pieces, keys, strict=True) if k != key), None)
            raise InputError(
                f"{odd} and {other} are on different grids, so they cannot be one source"
                if other
                else f"{odd}: its {axis} coordinates are not in order"
            )
    return values, [ranges[key] for key in keys]


def mosaics(
    pieces: Sequence[Piece], method: Method = "smooth", valid_days: float | None = None
) -> dict[str, Field]:
    """A field for each name among the pieces, all on one grid."""
    first = pieces[0]
    for piece in pieces:
        if piece.crs != first.crs or not np.array_equal(piece.mesh, first.mesh):  # type: ignore[arg-type]
            raise InputError(f"{piece.file} and {first.file} are on different grids")
        if (np.diff(piece.times) <= np.timedelta64(0, "ns")).any() or np.isnat(piece.times).any():
            raise InputError(f"{piece.file}: its times repeat or are not in order")
    (y, rows), (x, cols) = _lattice(pieces, "y"), _lattice(pieces, "x")
    north_first = range(len(y) - 1, -1, -1)
    groups: dict[str, list[_Placed]] = {}
    for piece, r, c in zip(pieces, rows, cols, strict=True):
        flipped = range(north_first[r[0]], north_first[r[-1]] - r.step, -r.step)
        groups.setdefault(piece.name, []).append(
            _Placed(piece.file, piece.times, flipped, c, piece.read)
        )
    fields: dict[str, Field] = {}
    for name, group in groups.items():
        times = np.unique(np.concatenate([piece.times for piece in group]))
        fields[name] = Mosaic(
            name=name,
            times=times,
            y=y[::-1].copy(),
            x=x,
            crs=first.crs,
            mesh=first.mesh,
            method=method,
            valid_days=0 if np.array_equal(times, TIMELESS) else valid_days,
            pieces=group,
        )
    return fields
