"""`inputs.zarr`, and the same covariates at the stations' cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr

from pm25grid import tasks
from pm25grid.cube import frames
from pm25grid.cube.regrid import layered
from pm25grid.cube.store import Array, Part, open_store, update
from pm25grid.files import digest
from pm25grid.grid import BLOCK, Grid, cell_of, hours_of, step_of
from pm25grid.sources.field import TIMELESS, Field
from pm25grid.variables import describe

INGEST_BLOCK = 3 * BLOCK  # fewer, larger tasks open each source file less often


@dataclass(frozen=True)
class Covariate:
    """A variable's fields. Later ones fill the gaps of the first."""

    fields: Sequence[Field]
    settings: str = ""

    @property
    def first(self) -> Field:
        return self.fields[0]

    def at(self, times: np.ndarray) -> "Covariate":
        return Covariate([field.at(times) for field in self.fields], self.settings)

    @property
    def recipe(self) -> str:
        """Changes with the files, but not when their folder is renamed."""
        files = [[(file.name, file.stamp) for file in field.files] for field in self.fields]
        return digest(self.settings, files, *(field.times for field in self.fields))

    def steps(self, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps that some hours need, and each hour's place among them (-1 for none)."""
        if self.first.valid_days is None:
            return hours, np.arange(len(hours))
        place = step_of(self.first.times, hours, self.first.valid_days)
        used = np.unique(place[place >= 0])
        return self.first.times[used], np.where(place >= 0, np.searchsorted(used, place), -1)

    def missing(self, hours: np.ndarray) -> np.ndarray:
        """The hours that no file covers."""
        if self.first.valid_days is not None:
            return hours[self.steps(hours)[1] < 0]
        return np.setdiff1d(hours, np.concatenate([field.times for field in self.fields]))


def _block(
    covariate: tasks.Sealed[Covariate], rows: np.ndarray, cols: np.ndarray, *, steps: np.ndarray
) -> np.ndarray:
    return layered(covariate.content.fields, steps, rows[0], cols[0])


def _cube(covariate: Covariate, grid: Grid, steps: np.ndarray) -> list[da.Array]:
    side = INGEST_BLOCK if covariate.first.valid_days is None else BLOCK
    rows = da.from_array(grid.rows[None, :, None], side)
    cols = da.from_array(grid.cols[None, None, :], side)
    chunks = (len(steps),), rows.chunks[1], cols.chunks[2]
    meta = np.empty((0, 0, 0), np.float32)
    cube = da.map_blocks(
        partial(_block, steps=steps), tasks.shared(covariate), rows, cols, chunks=chunks, meta=meta
    )
    return [cube[0] if covariate.first.static else cube]


def write_inputs(
    url: str, covariates: Mapping[str, Covariate], grid: Grid, days: np.ndarray, attrs: dict
) -> int:
    """Bring `inputs.zarr` up to date. A slow field gets its own time axis, `time_<name>`."""
    hours = hours_of(days)
    frame, arrays, parts = frames.hourly(grid, hours).assign_attrs(attrs), {}, []
    for name, covariate in covariates.items():
        first, variable = covariate.first, describe(name)
        slabs: Mapping[int | None, np.ndarray]
        if first.static:
            arrays[name], slabs = Array(frames.MAP_CHUNKS, variable), {None: TIMELESS}
        elif first.valid_days is None:
            arrays[name] = Array(frames.HOURLY_CHUNKS, variable)
            slabs = dict(enumerate(hours.reshape(-1, 24)))
        else:
            steps = covariate.steps(hours)[0]
            steps = steps if len(steps) else first.times[:1]
            axis, validity = f"time_{name}", {"valid_days": first.valid_days}
            starts = steps.astype("M8[h]").astype("M8[ns]")
            frame.coords[axis] = axis, starts, {"long_name": f"start of each {name} map, UTC"}
            arrays[name] = Array({axis: 1, **frames.MAP_CHUNKS}, variable, validity)
            slabs = dict(enumerate(steps[:, None]))
        for index, steps in slabs.items():
            needed = covariate.at(steps)
            recipe = digest(needed.recipe, grid, steps)
            parts.append(Part((name,), index, recipe, partial(_cube, needed, grid, steps)))
    return update(url, frame, arrays, parts)


def open_inputs(url: str) -> xr.Dataset:
    return open_store(url)


def sample(covariate: Covariate, hours: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """(hour, station) values, exactly as the cube would hold them in the stations' cells."""
    steps, place = covariate.steps(hours)
    values = np.full((len(steps) + 1, len(lon)), np.nan, np.float32)
    if len(steps):
        values[:-1] = layered(covariate.fields, steps, *cell_of(lon[None], lat[None]))[:, 0]
    return describe(covariate.first.name).rounded(values[place])
