"""The official-style city table, from the stations themselves."""

import numpy as np
import pandas as pd
import xarray as xr

from pm25grid.cube.store import open_store
from pm25grid.errors import InputError
from pm25grid.features.steps import DailyMean
from pm25grid.files import absolute, listing
from pm25grid.grid import day_of, hours_of
from pm25grid.products.cubes import CubeLike
from pm25grid.products.means import least_days


def station_days(stations: xr.Dataset) -> pd.DataFrame:
    """Daily means (day, station) of 20 hours or more, on the days of the run."""
    days = np.unique(day_of(stations["time"].values))
    if period := stations.attrs.get("period"):
        days = days[(days >= np.datetime64(period[0])) & (days <= np.datetime64(period[1]))]
    return pd.DataFrame(
        DailyMean().readings(stations["pm25"].reindex(time=hours_of(days)).values), days
    )


def city_table(stations: CubeLike) -> pd.DataFrame:
    """Each city's mean, valid days and 95th percentile by year, from an output folder or readings.

    A city's day is the mean of its stations' valid days. `complete` is GB 3095's 324 days.
    """
    if not isinstance(stations, xr.Dataset):
        url = absolute(stations)
        stations = open_store(
            f"{url}/stations.zarr" if "stations.zarr" in listing(url) else url, dask=False
        )
    if "city" not in stations or not any(cities := stations["city"].values.tolist()):
        raise InputError("the station list names no cities")
    days, rows = (
        station_days(stations).set_axis(cities, axis=1).drop(columns="", errors="ignore"),
        [],
    )
    for year, part in days.groupby(days.index.to_period("Y")):
        daily = part.T.groupby(level=0).mean().T.astype(float)
        table = {
            "year": year.year,
            "stations": part.notna().any().groupby(level=0).sum(),
            "pm25": daily.mean(),
            "percentile_95": daily.quantile(0.95),
            "valid_days": daily.count(),
            "complete": daily.count() >= least_days(year),
        }
        rows.append(pd.DataFrame(table).query("valid_days > 0"))
    return pd.concat(rows).reset_index(names="city")
