"""`pm25grid plan`: what a run would find, lack and need, from one timed sample block."""

import shutil
import time
from collections import defaultdict
from pathlib import Path

import numcodecs
import numpy as np
import xarray as xr

from pm25grid.cube.inputs import stays_native, window_of
from pm25grid.errors import InputError
from pm25grid.files import is_url
from pm25grid.grid import BLOCK, Grid, hours_of
from pm25grid.ingest import Found
from pm25grid.models.base import Model
from pm25grid.models.blocks import NAMES
from pm25grid.models.training import days_with_readings, near_area
from pm25grid.settings import Settings
from pm25grid.sources.find import find
from pm25grid.summary import Summary, count, size
from pm25grid.variables import describe

SAMPLE_DAYS = 3  # that a stand-in model is trained on
SAMPLE_TREES = 20


def _stored_bytes(name: str, values: np.ndarray) -> int:
    return len(
        numcodecs.Blosc("zstd", 1, numcodecs.Blosc.BITSHUFFLE).encode(describe(name).pack(values))
    )


def _quick_model(found: Found, stations: xr.Dataset, hours: np.ndarray) -> tuple[Model, float]:
    """A model as costly to apply as the run's, but for a factor in its number of trees."""
    model, factor = found.settings.model.build(), 1.0
    settings = model.settings | {
        key: value for key, value in (("epochs", 1), ("rows", 20_000)) if key in model.settings
    }
    if model.paper and "trees" in settings:
        factor, settings["trees"] = (settings["trees"] or 500) / SAMPLE_TREES, SAMPLE_TREES
    near = near_area(stations, found.settings.grid)
    return type(model)(**settings).fit_stations(
        stations, hours, near, list(found.covariates)
    ), factor


def _sample(found: Found, readings: xr.Dataset, stored: Model | None) -> list[dict[str, float]]:
    """Core-seconds and bytes for each cell of the whole period, by stage."""
    settings, covariates, grid = found.settings, found.covariates, found.settings.grid
    heard = days_with_readings(readings, hours_of(settings.days()), near_area(readings, grid))
    hours = hours_of(heard[max(len(heard) // 2 - 1, 0) :][:SAMPLE_DAYS])
    lon, lat, stations = readings["lon"].values, readings["lat"].values, readings[["pm25"]]
    for name, covariate in covariates.items():
        table = xr.DataArray(
            covariate.during(hours).sample(hours, lon, lat), {"time": hours}, ("time", "station")
        )
        stations[name] = table.isel(time=0, drop=True) if covariate.first.static else table
    model, factor = (stored, 1.0) if stored else _quick_model(found, stations, hours)

    ny, nx = min(grid.ny, BLOCK), min(grid.nx, BLOCK)
    block, day = (
        Grid(grid.row + (grid.ny - ny) // 2, grid.col + (grid.nx - nx) // 2, ny, nx),
        hours[:24],
    )
    inputs = xr.Dataset(coords={"time": day, "lat": block.lat, "lon": block.lon})
    seconds, stored_bytes, days = (
        defaultdict[str, float](float),
        defaultdict[str, float](float),
        len(settings.period.days),
    )
    for name, covariate in covariates.items():
        start, steps = time.process_time(), covariate.steps(day)[0]
        values = covariate.during(day).hourly(day, block.rows[:, None], block.cols[None])
        repeats = len(covariate.steps(settings.period.hours)[0]) / max(len(steps), 1)
        held = _stored_bytes(name, values[: len(steps) or 1])
        if settings.store_inputs == "native" and stays_native(covariate):
            windows = [window_of(field, block) for field in covariate.fields]
            held = 3 * 24 * sum((y.stop - y.start) * (x.stop - x.start) for y, x in windows)
        seconds["ingest"] += (time.process_time() - start) * repeats
        stored_bytes["inputs"] += held * repeats
        inputs[name] = (
            (("lat", "lon"), values[0])
            if covariate.first.static
            else (("time", "lat", "lon"), values)
        )
    cube = model.predict(inputs, stations)
    cube.compute(scheduler="sync")  # compiles the kernels
    start, cube = time.process_time(), cube.compute(scheduler="sync")
    took = (time.process_time() - start) * factor
    start = time.process_time()
    stored_bytes["cubes"] = sum(_stored_bytes(name, cube[name].values) for name in NAMES) * days
    seconds["predict"] = (took + 3 * (time.process_time() - start)) * days
    return [
        defaultdict(float, {k: v / (ny * nx) for k, v in c.items()})
        for c in (seconds, stored_bytes)
    ]


def plan(settings: Settings, folder: str, output: str, stored: Model | None) -> Summary:
    """Sources that have no files yet are listed as missing, since `fetch` may be the next step."""
    summary, present = Summary(output), {}
    for name, entry in settings.sources.items():
        try:
            find(entry.files, folder)
            present[name] = entry
        except InputError as error:
            summary.lines["Missing"].append(f"{name}: {error}")
    found = Found.of(settings.model_copy(update={"sources": present}), folder)
    readings = found.read()
    summary.read(found, readings)

    grid, days = settings.grid, len(settings.period.days)
    cells = grid.ny * grid.nx if found.inside is None else int(found.inside.sum())
    usable = stored if stored and set(stored.covariates_) <= set(found.covariates) else None
    seconds, held = found.without_bad_files(lambda: _sample(found, readings, usable))
    total = sum(held.values()) * cells
    summary.lines["Needs"] = [
        f"{cells:,} cells for {count(days, 'day')}: {cells * days * 24:,} cell-hours",
        f"about {sum(seconds.values()) * cells / 3600:,.2f} core-hours besides training, "
        f"{seconds['ingest'] * cells / 3600:,.2f} of them to ingest, by one timed block",
        f"about {size(total)} of disk: {size(held['inputs'] * cells)} for the inputs, "
        f"{size(held['cubes'] * cells)} for the cubes",
    ]
    if not is_url(output):
        free = shutil.disk_usage(
            next(p for p in (Path(output), *Path(output).parents) if p.exists())
        ).free
        summary.lines["Needs"].append(
            f"{size(free)} is free{': NOT ENOUGH' if free < total else ''}"
        )
    summary.stop_clock()
    return summary
