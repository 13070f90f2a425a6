"""From a stored model to `hourly.zarr` and `daily.zarr`, redoing only the days that changed."""

import json
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from pm25grid import tasks
from pm25grid.cube import daily, frames, metadata
from pm25grid.cube.inputs import NATIVE
from pm25grid.cube.store import Array, Part, digests, open_store, update
from pm25grid.files import digest, listing, remove
from pm25grid.grid import WINDOW_HOURS, Grid, day_of, hours_of, step_of
from pm25grid.models import blocks
from pm25grid.models.base import Model
from pm25grid.variables import VARIABLES

DAY = np.dtype([(name, VARIABLES[name].dtype) for name in daily.NAMES])


def _network_digests(handle: Any, stations: xr.Dataset, days: list[np.datetime64]) -> list[str]:
    """For each day, a name for all that its maps take from the stations."""
    model, names = blocks.model_of(handle), []
    for day in days:
        network = model.observe(stations, model.step.times(hours_of(np.array([day]))), fill=True)
        used = network.basis.any(axis=0)  # so a station that joins later outdates nothing
        tables = (
            network.pm25,
            network.basis,
            network.age,
            *network.smoothed,
            *[network.series.T] * bool(network.smoothed),
            *network.covariates.values(),
        )
        names.append(
            digest(network.lon[used], network.lat[used], *(np.asarray(t)[:, used] for t in tables))
        )
    return names


def _recipes(
    output: str, model: Model, inputs: xr.Dataset, stations: xr.Dataset, days: np.ndarray
) -> list[str]:
    work = partial(_network_digests, blocks.handle_of(model), stations)
    batches = tasks.each("compare days", work, tasks.batched(list(days), 8))
    url = f"{output}/inputs.zarr"
    held = {
        n: digests(url, n) for n in sorted(listing(url)) if n.split(NATIVE)[0] in model.covariates_
    }
    recipes, area = [], digest(Grid.of(inputs), digests(url, "inside"))
    for index, (day, network) in enumerate(
        zip(days, (n for batch in batches for n in batch), strict=True)
    ):
        used = []
        for name, parts in held.items():
            keys = ["", str(index)]
            if (axis := f"time_{name}") in inputs.dims:
                keys = list(
                    map(
                        str,
                        step_of(
                            inputs[axis].values, hours_of(day), inputs[name].attrs["valid_days"]
                        ),
                    )
                )
            used.append([parts.get(key) for key in keys])
        recipes.append(digest(model.id_, area, day, network, used))
    return recipes


def _day(handle: tasks.Sealed[Any], *hours: np.ndarray) -> np.ndarray:
    day = daily.day_mean(dict(zip(blocks.NAMES, hours, strict=True)))
    day["pm25_lower"], day["pm25_upper"] = blocks.model_of(handle.content).intervals_.daily_bounds(
        day
    )
    out = np.empty((1, *day["pm25"].shape), DAY)
    for name in daily.NAMES:
        out[name] = day[name]
    return out


def write_cubes(
    output: str, model: Model, inputs: xr.Dataset, stations: xr.Dataset, attrs: dict[str, Any]
) -> dict[str, int]:
    """Bring the cubes up to date, and return how many days of each had to be made."""
    grid, days = Grid.of(inputs), np.unique(day_of(inputs["time"].values))
    recipes = _recipes(output, model, inputs, stations, days)
    inside = inputs["inside"].values if "inside" in inputs.coords else None
    attrs = attrs | {
        "model": model.kind,
        "model_id": model.id_,
        "model_settings": json.dumps(model.settings),
        **{
            key: stations.attrs[key]
            for key in ("reference_conditions", "aod_downscaling")
            if key in stations.attrs
        },
        "time_window_hours": WINDOW_HOURS,
    }

    def write(
        name: str, frame: xr.Dataset, names: tuple[str, ...], chunks: dict[str, int], make: Any
    ) -> int:
        extra = {n: {"grid_mapping": "spatial_ref"} for n in names}
        if "overpass" not in frame.attrs["target"]:
            extra |= {n: extra[n] | own for n, own in daily.ATTRS.items()}
        arrays = {n: Array(chunks, VARIABLES[n], extra[n]) for n in names}
        for factor in metadata.OVERVIEWS:
            small = chunks | {axis: chunks[axis] // factor for axis in ("lat", "lon")}
            arrays[f"overview{factor}/pm25"] = Array(
                small, VARIABLES["pm25"], extra["pm25"], factor
            )

        def layers(day: int) -> list[da.Array]:
            made = make(slice(24 * day, 24 * day + 24))
            return made + made[:1] * len(metadata.OVERVIEWS)

        parts = [
            Part(tuple(arrays), i, recipe, partial(layers, i), inside)
            for i, recipe in enumerate(recipes)
        ]
        return update(f"{output}/{name}", metadata.groups(frame.assign_attrs(attrs)), arrays, parts)

    def estimated(hours: slice) -> list[da.Array]:
        cube = model.predict(inputs.isel(time=hours), stations)
        return [cube[name].data for name in blocks.NAMES]

    by_day = frames.daily(grid, days).assign_attrs(
        target=model.step.target if model.step.daily else "daily mean"
    )
    if model.step.daily:
        made = write("daily.zarr", by_day, blocks.NAMES, frames.DAILY_CHUNKS, estimated)
        remove(f"{output}/hourly.zarr")  # another model's
        return {"daily.zarr": made}

    by_hour = frames.hourly(grid, hours_of(days)).assign_attrs(target=model.step.target)
    made = write("hourly.zarr", by_hour, blocks.NAMES, frames.HOURLY_CHUNKS, estimated)
    hourly = open_store(f"{output}/hourly.zarr")

    def averaged(hours: slice) -> list[da.Array]:
        layers = [hourly[name].data[hours] for name in blocks.NAMES]
        chunks, meta = ((1,), *layers[0].chunks[1:]), np.empty((0, 0, 0), DAY)
        day = da.map_blocks(
            _day, tasks.Sealed(blocks.handle_of(model)), *layers, chunks=chunks, meta=meta
        )
        return [day[name] for name in daily.NAMES]

    return {
        "hourly.zarr": made,
        "daily.zarr": write("daily.zarr", by_day, daily.NAMES, frames.DAILY_CHUNKS, averaged),
    }
