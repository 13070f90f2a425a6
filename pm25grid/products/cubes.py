"""A finished cube as the products read it: a window of cells and steps at a time."""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from pm25grid import tasks
from pm25grid.cube.store import open_store
from pm25grid.errors import InputError
from pm25grid.features.steps import VALID_HOURS
from pm25grid.files import absolute, listing
from pm25grid.grid import BLOCK, DAY, UTC_OFFSET, Grid, day_of
from pm25grid.variables import Basis

T = TypeVar("T")
CubeLike = str | PathLike[str] | xr.Dataset
MEASURES = ("pm25", "pm25_lower", "pm25_upper", "station_distance", "filled_share")
FILLED = int(Basis.FILLED_IN_TIME | Basis.CLIMATOLOGY)
SLAB = 48  # steps that a task reads at once: whole chunks of either cube


def open_cube(cube: CubeLike, hourly: bool = False, dask: bool = False) -> xr.Dataset:
    """A cube, or an output folder's daily one (or its `hourly` one). A Dataset stays as it is."""
    if not isinstance(cube, xr.Dataset):
        url, name = absolute(cube), "hourly.zarr" if hourly else "daily.zarr"
        cube = open_store(f"{url}/{name}" if name in listing(url) else url, dask)
    if "pm25" not in cube or cube["pm25"].dims != ("time", "lat", "lon"):
        raise InputError(f"{cube.encoding.get('source', 'the cube')}: has no pm25 (time, lat, lon)")
    Grid.of(cube)
    return cube


def is_hourly(cube: xr.Dataset) -> bool:
    times = cube["time"].values
    return cube.attrs.get("target") == "hourly mean" or bool((times != times.astype("M8[D]")).any())


def days_of(cube: xr.Dataset) -> np.ndarray:
    """The Beijing date of each step."""
    times = cube["time"].values.astype("M8[ns]")
    return day_of(times) if is_hourly(cube) else times


def between(cube: xr.Dataset, start: Any = None, end: Any = None) -> xr.Dataset:
    """The steps of the Beijing dates from `start` to `end`, both included."""
    days = days_of(cube)
    try:
        first, last = (
            np.datetime64(day, "D") if day else usual
            for day, usual in ((start, days[0]), (end, days[-1]))
        )
    except ValueError:
        raise InputError(f"'{start}' or '{end}' is not a date; write it like 2019-01-31") from None
    if not len(steps := np.flatnonzero((days >= first) & (days < last + DAY))):
        raise InputError(
            f"the cube runs from {days[0].astype('M8[D]')} to {days[-1].astype('M8[D]')}"
        )
    return cube.isel(time=slice(steps[0], steps[-1] + 1))


def time_columns(cube: xr.Dataset, steps: np.ndarray) -> dict[str, np.ndarray]:
    times = cube["time"].values[steps]
    if is_hourly(cube):
        return {"hour_ending_utc": times, "hour_ending_beijing": times + UTC_OFFSET}
    return {"day": times}


def filled_share(cube: xr.Dataset) -> xr.DataArray:
    """The share of a step's hours that rest on stand-ins."""
    if "filled_hours" in cube:
        return cube["filled_hours"] / np.float32(24)
    return (
        (cube["basis"] & FILLED > 0).astype("f4")
        if "basis" in cube
        else xr.zeros_like(cube["pm25"])
    )


def valid(cube: xr.Dataset) -> xr.DataArray:
    """Steps that count toward means and limits: an hour not filled in, a day with 20 such."""
    return cube["pm25"].notnull() & (filled_share(cube) < (24.5 - VALID_HOURS) / 24)


def measures(
    cube: xr.Dataset, steps: slice, rows: slice, cols: slice, cells: np.ndarray
) -> dict[str, np.ndarray]:
    """MEASURES (step, cell) at some flat cells of a window. Those that the cube lacks are NaN."""
    window = cube.isel(time=steps, lat=rows, lon=cols)
    names = {*MEASURES[:4], "filled_hours" if "filled_hours" in cube else "basis"} & set(
        cube.data_vars
    )
    picked = xr.Dataset()
    for name in names:
        values = window[name].variable.compute(scheduler="sync").values
        picked[name] = ("time", "cell"), values.reshape(len(values), -1).take(cells, axis=1)
    picked["filled_share"] = filled_share(picked)
    return {n: picked.get(n, picked["pm25"] * np.nan).values.astype(np.float32) for n in MEASURES}


def averaged(sums: np.ndarray) -> dict[str, np.ndarray]:
    """MEASURES from (measure, [sum, weight], ...). NaN where there is no weight."""
    means = sums[:, 0] / np.where(sums[:, 1] > 0, sums[:, 1], np.nan)
    return dict(zip(MEASURES, means, strict=True))


def blocks(grid: Grid, cells: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray]]:
    """For each block with some of the flat cells: its window, which they are, and where in it."""
    rows, cols = np.divmod(cells, grid.nx)
    block = rows // BLOCK * grid.nx + cols // BLOCK
    order = np.argsort(block, kind="stable")
    for which in np.split(order, np.flatnonzero(np.diff(block[order])) + 1) if len(cells) else ():
        y, x = (slice(int(axis[which].min()), int(axis[which].max()) + 1) for axis in (rows, cols))
        yield y, x, which, (rows[which] - y.start) * (x.stop - x.start) + cols[which] - x.start


def slabs(cube: xr.Dataset) -> list[slice]:
    count = cube.sizes["time"]
    return [slice(start, min(start + SLAB, count)) for start in range(0, count, SLAB)]


def streamed(
    label: str, function: Callable[[Any], T], jobs: Sequence[Any]
) -> Iterator[tuple[Any, T]]:
    """Each job with its result. Only a few results are in memory at a time."""
    with tasks.progress(label, len(jobs)) as advance:
        for batch in tasks.batched(jobs, 64):
            yield from zip(batch, tasks.each(None, function, batch), strict=True)
            advance(len(batch))
