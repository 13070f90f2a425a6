"""A model applied to a cube, one Dask task a block."""

from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import xarray as xr

from pm25grid import tasks
from pm25grid.cube import frames
from pm25grid.errors import InputError
from pm25grid.features.query import Query
from pm25grid.grid import Grid, step_of
from pm25grid.models import load_model
from pm25grid.variables import VARIABLES, Basis

if TYPE_CHECKING:
    from pm25grid.models.base import Model

RESULT = np.dtype([("pm25", "f4"), ("station_distance", "f4"), ("basis", "u1")])


def require(model: "Model", dataset: xr.Dataset, what: str) -> None:
    if lacking := [name for name in model.covariates_ if name not in dataset]:
        raise InputError(f"the model needs {', '.join(lacking)}, which {what} do not have")


@lru_cache(2)
def stored(url: str, name: str) -> "Model":
    """The model with this id, loaded once a process."""
    model = load_model(url)
    if model.id_ != name:
        raise InputError(f"{url}: another model has taken the place of the one that was asked for")
    return model


def _model(handle: tasks.Sealed[Any]) -> "Model":
    return stored(*handle.content) if isinstance(handle.content, tuple) else handle.content


def support(model: "Model", query: Query) -> tuple[np.ndarray, np.ndarray]:
    """`station_distance` and `basis` (hour, cell)."""
    kinds = query.network.basis
    distance = query.only(kinds == Basis.READINGS).distance()
    basis = np.zeros(query.shape, np.uint8)
    if model.uses_stations:
        basis[:] = Basis.READINGS
        if (stand_ins := kinds == Basis.FILLED_IN_TIME).any():
            nearer = query.only(stand_ins).distance() < np.nan_to_num(distance, nan=np.inf)
            basis[nearer] = Basis.FILLED_IN_TIME
        basis[(kinds[query.hours] == Basis.CLIMATOLOGY).any(axis=1)] = Basis.CLIMATOLOGY
    for values in query.covariates.values():
        flags = np.uint8(Basis.COVARIATE_MISSING), np.uint8(Basis.COVARIATES)
        basis |= np.where(np.isnan(values), *flags)
    return distance, basis


def _network(
    handle: tasks.Sealed[Any], stations: tasks.Sealed[xr.Dataset], times: np.ndarray
) -> np.ndarray:
    model = _model(handle)
    network = model.network(stations.content, times.ravel())
    model.prepare(network)
    return np.full((1, 1, 1), network, object)


def _block(
    slow: dict[str, tuple[np.ndarray, float]],
    handle: tasks.Sealed[Any],
    networks: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    *layers: np.ndarray,
) -> np.ndarray:
    model, network = _model(handle), networks.item()
    covariates = dict(zip(model.covariates_, layers, strict=True))
    for name, (steps, valid_days) in slow.items():
        place = step_of(steps, network.times, valid_days)
        covariates[name] = np.where(place[:, None, None] < 0, np.nan, covariates[name][place])
    grid = Grid(int(rows.flat[0]), int(cols.flat[0]), rows.size, cols.size)
    query = Query.block(network, grid, covariates)
    out = np.empty(query.shape, RESULT)
    out["pm25"] = np.maximum(model.estimate(query), 0)
    out["station_distance"], out["basis"] = support(model, query)
    if not np.isfinite(out["pm25"]).all():
        raise ArithmeticError(f"{model!r} left cells without a value in {grid.bounds}")
    return out.reshape(-1, grid.ny, grid.nx)


def _chunks(inputs: xr.Dataset, layers: list[xr.DataArray]) -> dict[str, tuple[int, ...]]:
    """The inputs' own chunks, unless they are so large that a block would not fit in memory."""
    chunks = {}
    for dim, usual in frames.HOURLY_CHUNKS.items():
        own = next((layer.chunksizes[dim] for layer in layers if dim in layer.chunksizes), None)
        size = own if own and max(own) <= 2 * usual else usual
        chunks[dim] = da.core.normalize_chunks((size,), (inputs.sizes[dim],))[0]
    return chunks


def predict(model: "Model", inputs: xr.Dataset, stations: xr.Dataset) -> xr.Dataset:
    require(model, inputs, "the inputs")
    require(model, stations, "the stations")
    if "time" not in inputs.dims:
        inputs = inputs.drop_vars("time_bounds", errors="ignore").expand_dims("time")
    grid, times = Grid.of(inputs), inputs["time"].values.astype("M8[ns]")
    if (
        not len(times)
        or (np.diff(times) <= np.timedelta64(0, "h")).any()
        or (times != times.astype("M8[h]")).any()
    ):
        raise InputError("the inputs' `time` must be whole UTC hours, in order")
    if not np.isin(times, stations["time"].values).any():
        raise InputError("the stations cover none of the inputs' hours")

    layers = [inputs[name] for name in model.covariates_]
    chunks, arrays, slow = _chunks(inputs, layers), [], {}
    for name, layer in zip(model.covariates_, layers, strict=True):
        if (axis := f"time_{name}") in layer.dims:
            steps, valid_days = layer[axis].values, layer.attrs["valid_days"]
            used = np.unique(np.maximum(step_of(steps, times, valid_days), 0))
            layer, slow[name] = layer.isel({axis: used}), (steps[used], valid_days)
        sizes = {dim: chunks.get(str(dim), -1) for dim in layer.dims}
        array = layer.transpose(..., "lat", "lon").chunk(sizes).data
        arrays.append(array)

    handle = tasks.shared((model.url_, model.id_) if model.url_ else model)
    hours = da.from_array(times[:, None, None], (chunks["time"], 1, 1))
    shared = tasks.shared(stations[["pm25", *model.covariates_]])
    networks = da.map_blocks(
        _network, handle, shared, hours, chunks=(1, 1, 1), meta=np.empty((0, 0, 0), object)
    )
    result = da.map_blocks(
        partial(_block, slow),
        handle,
        networks,
        da.from_array(grid.rows[None, :, None], (1, chunks["lat"], 1)),
        da.from_array(grid.cols[None, None, :], (1, 1, chunks["lon"])),
        *arrays,
        chunks=tuple(chunks.values()),
        meta=np.empty((0, 0, 0), RESULT),
        token="predict",
    )
    cube = frames.hourly(grid, times)
    for name in RESULT.names or ():
        cube[name] = tuple(chunks), result[name], VARIABLES[name].attrs
    return cube.assign_attrs(model=model.kind, model_id=model.id_)
