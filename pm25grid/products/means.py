"""Means over months, seasons, years and hours of the day, and days above a limit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from pm25grid.cube.frames import MAP_CHUNKS
from pm25grid.errors import InputError, suggest
from pm25grid.features.calendar import calendar
from pm25grid.products.cubes import SLAB, CubeLike, days_of, is_hourly, open_cube, valid
from pm25grid.variables import VARIABLES

# pandas' quarters that end in November start with December, so it counts with the winter it begins.
PERIODS = {"month": "M", "season": "Q-NOV", "year": "Y"}
# Daily limits in µg/m³ (grade II), each from its date on.
LIMITS: dict[str, dict[str, float]] = {
    "gb3095-2012": {"2000": 75},
    "gb3095-2026": {"2000": 60, "2031": 50},
    "who2021": {"2000": 15},
}


def least_days(period: pd.Period) -> int:
    """GB 3095-2012's valid days: 324 a year and 27 a month (25 in February); a season adds up."""
    if period.freqstr.startswith("Y"):
        return 324
    months = pd.period_range(period.start_time, period.end_time, freq="M")
    return sum(25 if month.month == 2 else 27 for month in months)


def _daily(cube: CubeLike) -> xr.Dataset:
    cube = open_cube(cube)
    if is_hourly(cube):
        raise InputError("this needs the daily cube; give daily.zarr, or the output folder")
    return cube


def _periods(cube: xr.Dataset, by: str) -> Iterator[tuple[pd.Period, xr.Dataset]]:
    if by not in PERIODS:
        raise InputError(f"unknown period '{by}'; {suggest(by, [*PERIODS, 'hour'])}")
    periods = pd.DatetimeIndex(days_of(cube)).to_period(PERIODS[by])
    for period in periods.unique():
        steps = np.flatnonzero(periods == period)
        days = cube.isel(time=slice(steps[0], steps[-1] + 1))
        # A task for each stored chunk would cost more than reading it.
        yield period, days if days["pm25"].chunks else days.chunk(MAP_CHUNKS | {"time": SLAB})


def _joined(cube: xr.Dataset, parts: dict[pd.Period, xr.Dataset]) -> xr.Dataset:
    bounds = np.array([[period.start_time, (period + 1).start_time] for period in parts], "M8[ns]")
    attrs = {
        "standard_name": "time",
        "long_name": "first day, China Standard Time",
        "bounds": "time_bounds",
    }
    out = xr.concat(parts.values(), "time", coords="minimal", compat="override")
    out["valid_days"].attrs = {
        "long_name": "days with 20 hours or more that rest on readings",
        "units": "1",
    }
    return out.assign_coords(
        time=("time", bounds[:, 0], attrs), time_bounds=(("time", "bounds"), bounds)
    ).assign_attrs(_kept(cube))


def _kept(cube: xr.Dataset) -> dict:
    return {
        key: value
        for key, value in cube.attrs.items()
        if not key.startswith(("time_coverage", "target", "multiscales"))
    }


def _mean(cube: xr.Dataset, counted: xr.DataArray, name: str) -> xr.DataArray:
    total = cube[name].where(counted).sum("time")
    mean = (total / counted.sum("time").where(lambda n: n > 0)).astype("f4")
    return mean.drop_attrs(deep=False).assign_attrs(
        VARIABLES[name].attrs, cell_methods="time: mean"
    )


def means(cube: CubeLike, by: str, incomplete: bool = False) -> xr.Dataset:
    """Lazy means over the valid days of each "month", "season" or "year", or by "hour" of the day.

    A period with too few valid days is NaN, unless `incomplete` allows it. `valid_days` has the
    count. Hours are Beijing time, 1 to 24, each the mean of the hours that were not filled in.
    """
    if by == "hour":
        return _by_hour(open_cube(cube, hourly=True, dask=True))
    daily, parts = _daily(cube), {}
    for period, days in _periods(daily, by):
        counted = valid(days)
        part = xr.Dataset(
            {n: _mean(days, counted, n) for n in ("pm25", "station_distance") if n in days}
        )
        count = counted.sum("time").astype("i2")
        parts[period] = (part if incomplete else part.where(count >= least_days(period))).assign(
            valid_days=count
        )
    return _joined(daily, parts)


def _by_hour(cube: xr.Dataset) -> xr.Dataset:
    hours = calendar(cube["time"].values)["hour"][:, 0]
    if (
        not is_hourly(cube)
        or not np.array_equal(hours, np.arange(len(hours)) % 24 + 1)
        or len(hours) % 24
    ):
        raise InputError("means by hour need whole days of the hourly cube")
    counted = valid(cube)
    total, count = (
        a.data.reshape(-1, 24, *a.shape[1:]).sum(axis=0)
        for a in (cube["pm25"].where(counted, 0), counted)
    )
    dims, label = (
        ("hour", "lat", "lon"),
        {"long_name": "end of the hour, China Standard Time", "units": "1"},
    )
    return xr.Dataset(
        {
            "pm25": (
                dims,
                (total / np.where(count > 0, count, np.nan)).astype("f4"),
                VARIABLES["pm25"].attrs,
            ),
            "valid_hours": (
                dims,
                count.astype("i2"),
                {"long_name": "hours that rest on readings", "units": "1"},
            ),
        },
        dict(cube.drop_dims("time").coords)
        | {"hour": ("hour", np.arange(1, 25, dtype="i2"), label)},
        _kept(cube),
    )


def days_above(cube: CubeLike, limit: str | float, by: str = "year") -> xr.Dataset:
    """Lazy counts of the valid days above a limit, beside `valid_days`, in each period.

    `limit` is in µg/m³, or "gb3095-2012" (75), "gb3095-2026" (60; 50 from 2031) or
    "who2021" (15).
    """
    daily, name = _daily(cube), str(limit).lower().replace(" ", "")
    try:
        steps = LIMITS.get(name) or {"2000": float(name)}
    except ValueError:
        raise InputError(f"unknown limit '{limit}'; {suggest(name, LIMITS)}") from None
    parts = {}
    for period, days in _periods(daily, by):
        place = np.searchsorted(np.array(list(steps), "M8[ns]"), days["time"].values, "right") - 1
        # Stored values are tenths, and 75.0 must not count as above 75 through a rounding error.
        above = valid(days) & (
            days["pm25"] > xr.DataArray(np.array(list(steps.values()))[place] + 1e-3, dims="time")
        )
        parts[period] = (
            xr.Dataset({"days_above": above, "valid_days": valid(days)}).sum("time").astype("i2")
        )
    out = _joined(daily, parts)
    out["days_above"].attrs = {
        "long_name": f"valid days with PM2.5 above the limit {limit}",
        "units": "1",
    }
    return out
