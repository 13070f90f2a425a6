"""One picture of a finished run, to see at a glance whether it is sound."""

import io

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pm25grid.cube.store import open_store
from pm25grid.grid import UTC_OFFSET, Grid, hours_of

MOST_DAYS = 31


def _dirtiest(pm25: xr.DataArray) -> xr.DataArray:
    return pm25[pm25.mean(("lat", "lon")).values.argmax()]


def quicklook(output: str, cube: xr.Dataset, stations: xr.Dataset) -> bytes:
    """A PNG of the last month's mean, its dirtiest hour or day, and the distance to stations."""
    grid = Grid.of(cube)
    west, south, east, north = grid.bounds
    thin = dict.fromkeys(("lat", "lon"), slice(None, None, max(grid.ny, grid.nx) // 800 + 1))
    daily = open_store(f"{output}/daily.zarr")[["pm25", "station_distance"]]
    daily = daily.isel(thin).isel(time=slice(-MOST_DAYS, None)).compute()
    inside = grid.distance(stations["lon"].values, stations["lat"].values) == 0
    readings = stations["pm25"].sel(time=hours_of(daily["time"].values)).compute()[:, inside]

    worst = _dirtiest(daily["pm25"])
    hours, moment = hours_of(worst["time"].values), str(worst["time"].values.astype("M8[D]"))
    if cube.attrs["target"] == "hourly mean":
        worst = _dirtiest(cube["pm25"].isel(thin).sel(time=hours).compute())
        hours = np.atleast_1d(worst["time"].values)
        moment = f"hour to {(hours[0] + UTC_OFFSET).astype('M8[m]')} Beijing time".replace("T", " ")
    first, last = daily["time"].values[[0, -1]].astype("M8[D]")
    panels = [
        (f"Mean, {first} to {last}", daily["pm25"].mean("time"), readings.mean("time")),
        (f"Dirtiest: {moment}", worst, readings.sel(time=hours).mean("time")),
        ("Mean distance to a reporting station", daily["station_distance"].mean("time"), None),
    ]

    aspect = 1 / np.cos(np.radians((south + north) / 2))
    height = np.clip(4.4 * aspect * grid.ny / grid.nx, 1.5, 7)
    figure = Figure(figsize=(14, height + 2), layout="compressed")
    title = f"{cube.attrs['title']} ({cube.attrs['model']}); dots are the stations' readings"
    figure.suptitle(title, parse_math=False)
    for axes, (title, values, dots) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
        top = max(np.percentile(values.fillna(0), 99.9), 1)
        style = {"cmap": "viridis" if dots is None else "YlOrRd", "vmin": 0, "vmax": top}
        image = axes.imshow(values, extent=(west, east, south, north), aspect=aspect, **style)
        if dots is not None:
            dots = dots[dots.notnull()]
            area = 22 if len(dots) < 300 else 4
            axes.scatter(
                dots["lon"],
                dots["lat"],
                area,
                dots,
                edgecolors="black",
                linewidths=area / 55,
                **style,
            )
        axes.set_title(title, fontsize=11)
        axes.xaxis.set_major_formatter("{x:g}°E")
        axes.yaxis.set_major_formatter("{x:g}°N")
        label = "km" if dots is None else "PM2.5 (µg/m³)"
        figure.colorbar(image, location="bottom", extend="max", shrink=0.8, label=label)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight")
    return buffer.getvalue()
