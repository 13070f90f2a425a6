"""Exposure at points: series, lags, window means and address histories."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm25grid.errors import InputError
from pm25grid.grid import DAY, Grid
from pm25grid.products.cubes import (
    MEASURES,
    CubeLike,
    averaged,
    blocks,
    days_of,
    is_hourly,
    measures,
    open_cube,
    slabs,
    streamed,
    time_columns,
)
from pm25grid.products.points import Points, PointsLike, read_points

MOST_ROWS = 50_000_000
# Of a day's error variance, the share that lasts; the rest falls by this much from day to day.
LASTING, DAY_TO_DAY = 0.25, 0.5
STATUS = (
    "ok",
    "outside the cube",
    "days missing",
    "too far from a station",
    "too many filled hours",
)


def narrowing(days: np.ndarray) -> np.ndarray:
    """The interval of a mean of so many days, as a share of one day's. Errors persist."""
    n, r = np.maximum(days, 1), DAY_TO_DAY
    passing = (1 + r) / (1 - r) / n - 2 * r * (1 - r**n) / (n * (1 - r)) ** 2
    return np.sqrt(LASTING + (1 - LASTING) * passing)


def _series(cube: xr.Dataset, job: tuple[slice, slice, slice, np.ndarray]) -> dict[str, np.ndarray]:
    return measures(cube, *job)


def series(cube: xr.Dataset, cells: np.ndarray) -> dict[str, np.ndarray]:
    """MEASURES (step, point) at flat cells; NaN for -1."""
    out = {name: np.full((cube.sizes["time"], len(cells)), np.nan, "f4", "F") for name in MEASURES}
    inside = np.flatnonzero(cells >= 0)
    for rows, cols, which, local in blocks(Grid.of(cube), cells[inside]):
        jobs = [(steps, rows, cols, local) for steps in slabs(cube)]
        for job, found in streamed("", partial(_series, cube), jobs):
            for name, values in found.items():
                out[name][job[0], inside[which]] = values
    return out


def _sums(cube: xr.Dataset, job: tuple[Any, ...]) -> np.ndarray:
    """(measure, [sum, count], stay) over each stay's steps in one slab of one block."""
    steps, rows, cols, local, first, stop, _ = job
    cells, place = np.unique(local, return_inverse=True)
    sums = []
    for values in measures(cube, steps, rows, cols, cells).values():
        running = np.zeros((2, len(values) + 1, len(cells)))
        np.cumsum(
            [np.nan_to_num(values), ~np.isnan(values)], axis=1, dtype=float, out=running[:, 1:]
        )
        sums.append(running[:, stop, place] - running[:, first, place])
    return np.array(sums, np.float32)


def _jobs(
    cube: xr.Dataset, cells: np.ndarray, first: np.ndarray, stop: np.ndarray
) -> Iterator[tuple[Any, ...]]:
    inside = np.flatnonzero((cells >= 0) & (stop > first))
    for rows, cols, which, local in blocks(Grid.of(cube), cells[inside]):
        for steps in slabs(cube):
            a, b = (
                np.clip(ends[inside[which]], steps.start, steps.stop) - steps.start
                for ends in (first, stop)
            )
            if (some := b > a).any():
                yield steps, rows, cols, local[some], a[some], b[some], inside[which][some]


def _people(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """Each row's person, and each person's first row. Rows of one id are an address history."""
    dates, lines = points.dates, points.table.index
    if "id" not in points.places or "start" not in dates:
        return (np.arange(len(lines)),) * 2
    if (nameless := (points.column("id").isna() | (points.column("id") == "")).to_numpy()).any():
        raise InputError(f"{points.label}, line {lines[nameless][0]}: has no id")
    # A person with several dates has the history once for each.
    key = pd.DataFrame({"id": points.column("id").to_numpy(), "date": dates.get("date", 0)})
    person = key.groupby(["id", "date"], sort=False, dropna=False).ngroup().to_numpy()
    order = np.lexsort((dates["start"].view("i8"), person))  # a blank start comes first
    overlap = (np.diff(person[order]) == 0) & ~(
        dates["start"][order][1:] > dates["end"][order][:-1]
    )
    if overlap.any():
        a, b = lines[order[overlap.argmax() :][:2]]
        raise InputError(
            f"{points.label}, lines {a} and {b}: one id has two addresses on the same day"
        )
    return person, np.unique(person, return_index=True)[1]


def _windows(
    cube: xr.Dataset, points: Points, lags: Sequence[int], windows: Sequence[int]
) -> pd.DataFrame:
    days, dates, (person, leading) = days_of(cube).astype("M8[D]"), points.dates, _people(points)
    start, end = (
        np.where(np.isnat(dates[n]), days[i], dates[n])
        if n in dates
        else np.full(len(person), days[i])
        for n, i in (("start", 0), ("end", -1))
    )
    if "date" in dates:
        shifts = {f"lag {lag}": (lag, lag) for lag in lags or ([] if windows else [0])}
        shifts |= {f"mean of {n} days": (n - 1, 0) for n in windows}
        spans = {
            name: [dates["date"][leading] - np.timedelta64(n, "D") for n in pair]
            for name, pair in shifts.items()
        }
    else:
        spans = {
            "mean": [
                pd.Series(a).groupby(person).agg(how).to_numpy("M8[D]")
                for a, how in ((start, "min"), (end, "max"))
            ]
        }
    if len(person) * len(spans) > MOST_ROWS:
        raise InputError(
            f"{points.label}: the result would be past the limit of {MOST_ROWS:,} rows"
        )

    # A stay is the days of one span at one address. Results are (person, span), flat.
    since, until = (np.stack([pair[i] for pair in spans.values()], axis=1) for i in (0, 1))
    result = (person[:, None] * len(spans) + np.arange(len(spans))).ravel()
    first = np.searchsorted(days, np.maximum(since[person], start[:, None]).ravel())
    stop = np.searchsorted(days, np.minimum(until[person], end[:, None]).ravel(), "right")
    cells, sums = np.repeat(points.cells, len(spans)), np.zeros((len(MEASURES), 2, since.size))
    for job, part in streamed(
        "extract", partial(_sums, cube), list(_jobs(cube, cells, first, stop))
    ):
        np.add.at(sums.T, result[job[-1]], part.T)

    found = averaged(sums)
    count, wanted = sums[0, 1], ((until - since) / DAY + 1).ravel()
    for side in ("pm25_lower", "pm25_upper"):
        found[side] = found["pm25"] + (found[side] - found["pm25"]) * narrowing(count)
    covered = np.bincount(result, np.maximum(stop - first, 0), since.size)
    status = np.where(count == wanted, 0, np.where(count < covered, 1, 2))
    table = points.table.iloc[np.repeat(leading, len(spans))]
    if len(leading) < len(person):  # the addresses were several
        table = table.drop(
            columns=table.columns[[points.places[n] for n in ("lon", "lat", "start", "end")]]
        )
    own = {
        "measure": np.tile(list(spans), len(leading)),
        "first_day": since.ravel(),
        "last_day": until.ravel(),
        "days": count.astype(int),
    }
    return beside(table, own | found | {"status": status})


def beside(table: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """The user's columns, then ours. Theirs give way where the names clash."""
    theirs = table.rename(columns={name: f"{name}_given" for name in columns}).reset_index(
        drop=True
    )
    return pd.concat([theirs, pd.DataFrame(columns, copy=False)], axis=1)


def _all_steps(cube: xr.Dataset, points: Points) -> pd.DataFrame:
    days, dates, count = days_of(cube), points.dates, len(points.cells)
    if count * len(days) > MOST_ROWS:
        raise InputError(
            f"{points.label}: {count:,} points × {len(days):,} steps is past the limit of "
            f"{MOST_ROWS:,} rows; split the table, or ask for means with the columns start and end"
        )
    found = {name: values.T.ravel() for name, values in series(cube, points.cells).items()}
    status = np.isnan(found["pm25"]).view("i1")
    keep: Any = slice(None)
    if dates:  # hours of the days asked for; a row with none of them is still reported
        first, last = (dates.get("date", dates.get(name)) for name in ("start", "end"))
        wanted = ~((days < first[:, None]) | (days > last[:, None]))  # type: ignore[index]
        absent, keep = np.flatnonzero(~wanted.any(axis=1)) * len(days), wanted.ravel()
        status[absent], keep[absent] = 2, True
    own: dict[str, Any] = {}
    # Categories keep a time, or a point's text, from being stored in full on every row.
    for name, values in time_columns(cube, np.arange(len(days))).items():
        times = pd.Categorical(values)
        codes = np.tile(times.codes, count)
        codes[status == 2] = -1
        own[name] = pd.Categorical.from_codes(codes[keep], dtype=times.dtype)
    own |= {name: values[keep] for name, values in (found | {"status": status}).items()}
    given = [pd.Categorical(column).repeat(len(days))[keep] for _, column in points.table.items()]
    table = pd.DataFrame(dict(enumerate(given)), copy=False).set_axis(points.table.columns, axis=1)
    return beside(table, own)


def extract(
    cube: CubeLike,
    points: PointsLike,
    lags: Sequence[int] = (),
    windows: Sequence[int] = (),
    datum: str = "wgs84",
    max_distance: float | None = None,
    max_filled: float | None = None,
) -> pd.DataFrame:
    """PM2.5 in the cells that hold some points, with its interval and support. docs/products.md
    says how the columns `date`, `start`, `end` and `id` choose between series, lags and means.

    A value that is outside the cube, lacks days, or fails a filter is NaN, and `status` says why.
    """
    cube = open_cube(cube)
    table = read_points(points, Grid.of(cube), datum)
    if min(windows, default=1) < 1 or max(map(abs, [*lags, *windows]), default=0) > 20_000:
        raise InputError("windows must be 1 to 20,000 days, and lags no longer")
    if (lags or windows) and (is_hourly(cube) or "date" not in table.dates):
        raise InputError(
            f"{table.label}: lags and windows need a column `date`, and the daily cube"
        )
    out = (
        _windows(cube, table, lags, windows)
        if table.dates and not is_hourly(cube)
        else _all_steps(cube, table)
    )
    status = out["status"].to_numpy(copy=True)
    if max_distance is not None:
        status[(status == 0) & ~(out["station_distance"] <= max_distance)] = 3
    if max_filled is not None:
        status[(status == 0) & (out["filled_share"] > max_filled)] = 4
    if status.any():
        out.loc[status > 0, list(MEASURES[:3])] = np.nan
    out["status"] = pd.Categorical.from_codes(status, STATUS)
    return out
