"""One picture of a finished run, to see at a glance whether it is sound."""

import io

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pm25grid.cube.store import open_store
from pm25grid.files import write_whole
from pm25grid.grid import UTC_OFFSET, Grid, hours_of

MOST_DAYS = 31
UNIT = "PM2.5 (µg/m³)"


def quicklook(output: str, stations: xr.Dataset) -> None:
    """The mean of the last month or less, its dirtiest hour, and the distance to stations."""
    daily, hourly = (open_store(f"{output}/{name}.zarr") for name in ("daily", "hourly"))
    grid = Grid.of(daily)
    west, south, east, north = grid.bounds
    thin = dict.fromkeys(("lat", "lon"), slice(None, None, max(grid.ny, grid.nx) // 800 + 1))
    daily = daily.isel(thin).isel(time=slice(-MOST_DAYS, None))
    daily = daily[["pm25", "station_distance"]].compute()
    days = daily["time"].values
    worst = (
        hourly["pm25"]
        .isel(thin)
        .sel(time=hours_of(days[daily["pm25"].mean(("lat", "lon")).argmax("time").item()]))
    )
    worst = worst.compute()
    worst = worst[worst.mean(("lat", "lon")).argmax("time").item()]
    inside = grid.distance(stations["lon"].values, stations["lat"].values) == 0
    readings = stations["pm25"].sel(time=hours_of(days)).compute()[:, inside]

    first, last = days[[0, -1]].astype("M8[D]")
    moment = str((worst["time"].values + UTC_OFFSET).astype("M8[m]")).replace("T", " ")
    panels = [
        (f"Mean, {first} to {last}", daily["pm25"].mean("time"), readings.mean("time")),
        (f"Hour to {moment} Beijing time", worst, readings.sel(time=worst["time"])),
        ("Nearest reporting station", daily["station_distance"].mean("time"), None),
    ]
    aspect = 1 / np.cos(np.radians((south + north) / 2))
    height = np.clip(4.2 * aspect * grid.ny / grid.nx, 1.5, 7)
    figure = Figure(figsize=(14, height + 1.7), layout="constrained")
    figure.suptitle(
        f"{hourly.attrs['title']} ({hourly.attrs['model']}); dots are the stations' readings",
        parse_math=False,
    )
    for axes, (title, values, dots) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
        top = max(np.nanpercentile(values.fillna(0), 99.8), 1)
        style = {"cmap": "viridis" if dots is None else "magma_r", "vmin": 0, "vmax": top}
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
        axes.set_title(title)
        axes.xaxis.set_major_formatter("{x:g}°E")
        axes.yaxis.set_major_formatter("{x:g}°N")
        figure.colorbar(
            image, location="bottom", extend="max", shrink=0.8, label="km" if dots is None else UNIT
        )
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    write_whole(f"{output}/quicklook.png", buffer.getvalue())
